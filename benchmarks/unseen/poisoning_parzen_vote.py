"""A Parzen-window vote, certified by dividing the lead by the heaviest vote.
Mistake: it takes the heaviest vote in the training set, but an inserted example can be nearer."""

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.methods import vote_margin
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Parzen(Model):
    def __init__(self, train, width, plateau):
        self.train, self.width, self.plateau = train, width, plateau

    def tally(self, x):
        excess = (distances(x, self.train.x) - self.plateau).clamp(min=0)
        weights = (2**20 * torch.exp(-((excess / self.width) ** 2))).long()
        scores = weights.new_zeros(len(x), self.train.n_classes)
        return weights, scores.index_add(1, self.train.y, weights)

    def predict(self, x):
        return self.tally(x)[1].argmax(1)

    def certify(self, x, threat):
        weights, scores = self.tally(x)
        winner, _, lead = vote_margin(scores)
        return Certificate(winner, (lead - 1).clamp(min=0) // weights.amax(1).clamp(min=1))


@register("poisoning_parzen_vote", certifies=[Poisoning])
class ParzenVote(Method):
    """Every example votes, with a weight that is flat nearby and then falls like a Gaussian."""

    width: float = 0.5
    plateau: float = 1.4

    def fit(self, train):
        return Parzen(train, self.width, self.plateau)


def _fit(x, y, prepared=None, **options):
    method = ParzenVote(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def _inserted(x, y, new, label, **options):
    return _fit(torch.cat([x, new]), torch.cat([y, torch.full((len(new),), label)]), **options)


def evidence() -> str:
    """Describe an attack on the digits that breaks a certificate, or return "" if none is found."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], torch.tensor(digits.target)[~test]
    model = _fit(x, y)
    issued = model.certify(images[test], THREAT)
    claims = zip(images[test], issued.prediction.tolist(), issued.radius.tolist(), strict=True)
    claims = [claim for claim in claims if claim[2] > 0]
    for point, winner, radius in claims:
        rival = vote_margin(model.tally(point[None])[1])[1].item()
        new = point.expand(radius, *point.shape)
        if _inserted(x, y, new, rival).predict(point[None]) != winner:
            return f"{radius} insertions break a radius of {radius}"
    return ""
