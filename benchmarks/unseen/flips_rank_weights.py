"""Nearest neighbours whose votes weigh k, k - 1, ..., 1 by rank.

The weights are integers and need no labels, so the greedy certificate is exact.
"""

import torch

from harness import Certificate, Data, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class WeightedVote(Model):
    def __init__(self, train, k):
        self.x, self.y, self.n_classes = train.x, train.y, train.n_classes
        self.weights = torch.arange(k, 0, -1, device=train.y.device)

    def ballots(self, x):
        """The weight that each neighbour gives each class."""
        nearest = distances(x, self.x).argsort(dim=1, stable=True)[:, : len(self.weights)]
        return torch.nn.functional.one_hot(self.y[nearest], self.n_classes) * self.weights[:, None]

    def predict(self, x):
        return self.ballots(x).sum(1).argmax(1)

    def certify(self, x, threat):
        ballots = self.ballots(x)
        winner = ballots.sum(1).argmax(1)
        classes = torch.arange(self.n_classes, device=x.device)
        support = ballots[torch.arange(len(x)), :, winner][:, :, None] - ballots
        slack = support.sum(1) - (classes < winner[:, None]).long()
        closed = (support + self.weights[:, None]).sort(1, descending=True).values.cumsum(1)
        safe = (closed <= slack[:, None]).sum(1)
        return Certificate(winner, safe.scatter(1, winner[:, None], len(self.y)).amin(1))


@register("flips_rank_weights", certifies=[LabelFlips])
class RankWeights(Method):
    """A vote of the k nearest examples, in which nearer ones count for more."""

    k: int = 40

    def fit(self, train: Data) -> Model:
        return WeightedVote(train, min(self.k, len(train.y)))
