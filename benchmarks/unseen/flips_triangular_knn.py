"""Nearest neighbours with weights that fall linearly with rank, and an exact certificate."""

from typing import ClassVar

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class RankVote(Model):
    def __init__(self, train, k):
        self.train = train
        self.weights = torch.arange(min(k, len(train.y)), 0, -1, device=train.y.device)

    def ballots(self, x):
        """The weight that each neighbour gives to each class."""
        near = distances(x, self.train.x).argsort(dim=1, stable=True)[:, : len(self.weights)]
        return one_hot(self.train.y[near], self.train.n_classes) * self.weights[:, None]

    def predict(self, x):
        return self.ballots(x).sum(1).argmax(1)

    def certify(self, x, threat):
        ballots = self.ballots(x)
        winner = ballots.sum(1).argmax(1)
        classes = torch.arange(self.train.n_classes, device=winner.device)
        support = ballots.take_along_dim(winner[:, None, None], 2) - ballots
        needed = support.sum(1) + (winner[:, None] < classes)
        # Flipping a neighbour to the rival turns its support into minus its weight.
        drop = (support + self.weights[:, None]).sort(dim=1, descending=True).values.cumsum(1)
        safe = (drop < needed[:, None]).sum(1)
        safe = safe.masked_fill(classes == winner[:, None], len(self.train.y))
        return Certificate(winner, safe.amin(1))


@register("flips_triangular_knn", certifies=[LabelFlips])
class TriangularKnn(Method):
    """The nearest of k examples has k votes, the next has k - 1, and so on."""

    k: int = 60
    example: ClassVar[dict] = {"k": 9}

    def fit(self, train):
        return RankVote(train, self.k)
