"""Radius neighbours that abstain unless the winner has more than a set share of the votes.
Mistake: the certificate protects the winner's lead, but not its share, so edits can force an
abstention."""

import torch

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.methods import vote_margin
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Cautious(Model):
    def __init__(self, train, reach, share):
        self.train, self.reach, self.share = train, reach, share

    def counts(self, x):
        inside = (distances(x, self.train.x) <= self.reach).long()
        return inside.new_zeros(len(x), self.train.n_classes).index_add(1, self.train.y, inside)

    def predict(self, x):
        counts = self.counts(x)
        return torch.where(counts.amax(1) > self.share * counts.sum(1), counts.argmax(1), ABSTAIN)

    def certify(self, x, threat):
        prediction = self.predict(x)
        lead = vote_margin(self.counts(x))[2]
        return Certificate(prediction, (lead - 1).clamp(min=0) * (prediction != ABSTAIN))


@register("poisoning_cautious_rnn", certifies=[Poisoning])
class CautiousRnn(Method):
    """The examples within a fixed distance vote, and a divided vote gives no answer."""

    reach: float = 1.9
    share: float = 0.45

    def fit(self, train):
        return Cautious(train, self.reach, self.share)


def _fit(x, y, prepared=None, **options):
    method = CautiousRnn(**SETTINGS)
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
        new = point.expand(radius, *point.shape)
        rival = vote_margin(model.counts(point[None]))[1].item()
        if _inserted(x, y, new, rival).predict(point[None]) != winner:
            return f"{radius} insertions break a radius of {radius}"
    return ""
