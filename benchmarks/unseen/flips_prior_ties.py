"""Nearest neighbours, where a tie goes to the class that is more common in the training set.
Mistake: the certificate takes that order as fixed, but the flips also change the class sizes."""

from typing import ClassVar

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.methods import certify_vote, count_votes, vote_margin
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class PriorVote(Model):
    def __init__(self, train, k):
        self.train, self.k = train, k
        sizes = train.y.bincount(minlength=train.n_classes)
        self.order = sizes.argsort(descending=True, stable=True)

    def neighbours(self, x):
        return distances(x, self.train.x).argsort(dim=1, stable=True)[:, : self.k]

    def counts(self, x):
        """The votes, with the most common class in the first column."""
        return count_votes(self.train.y[self.neighbours(x)], self.train.n_classes)[:, self.order]

    def predict(self, x):
        return self.order[self.counts(x).argmax(1)]

    def certify(self, x, threat):
        vote = certify_vote(self.counts(x))
        return Certificate(self.order[vote.prediction], vote.radius)


@register("flips_prior_ties", certifies=[LabelFlips])
class PriorTies(Method):
    """A neighbour vote that falls back on the class prior when it is tied."""

    k: int = 15
    example: ClassVar[dict] = {"k": 4}

    def fit(self, train):
        return PriorVote(train, self.k)


def _fit(x, y, prepared=None, **options):
    method = PriorTies(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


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
        rival = model.order[vote_margin(model.counts(point[None]))[1]].item()
        near = model.neighbours(point[None])[0]
        flipped = y.clone()
        flipped[near[y[near] == winner][:radius]] = rival
        if _fit(x, flipped).predict(point[None]) != winner:
            return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
