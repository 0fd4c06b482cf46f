"""Ridge regression on one-hot labels, with each example's weight rounded to an integer.

The weights need no labels and all later sums are exact, so the greedy certificate is exact.
"""

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import Flips, LabelFlips

SOUND = True
SETTINGS = {}


def design(x, mean):
    centred = x.flatten(1).double() - mean
    return torch.cat([centred, centred.new_ones(len(x), 1)], 1)


class Ridge(Model):
    def __init__(self, train):
        self.mean, self.solve = train.prepared["mean"], train.prepared["solve"]
        self.y = train.y
        self.members = torch.nn.functional.one_hot(train.y, train.n_classes).T

    def weights(self, row):
        weights = (self.solve * design(row[None], self.mean)).sum(1)
        return (weights / weights.abs().max().clamp(min=1e-100) * 2**24).round().long()

    def predict(self, x):
        return torch.stack([(self.members * self.weights(row)).sum(1).argmax() for row in x])

    def duel(self, row):
        """The winner, and how many flips it survives against each class."""
        weights = self.weights(row)
        votes = self.members * weights
        winner = votes.sum(1).argmax()
        support = votes[winner] - votes
        slack = support.sum(1)
        slack[:winner] -= 1
        # A flip can lower an example's support to minus the size of its weight, and no further.
        closed = (support + weights.abs()).sort(1, descending=True).values.cumsum(1)
        safe = (closed <= slack[:, None]).sum(1)
        safe[winner] = len(weights)
        return winner, safe

    def certify(self, x, threat):
        winners, safe = zip(*map(self.duel, x), strict=True)
        return Certificate(torch.stack(winners), torch.stack(safe).amin(1))

    def attack(self, x, threat):
        winner, safe = self.duel(x)
        yield Flips.ranked(self.weights(x).double(), self.y, int(winner), int(safe.argmin()))


@register("flips_integer_ridge", certifies=[LabelFlips])
class IntegerRidge(Method):
    """A least-squares classifier with an exact certificate."""

    l2: float = 30.0

    def prepare(self, inputs: Inputs):
        mean = inputs.x.flatten(1).double().mean(0)
        features = design(inputs.x, mean)
        gram = features.T @ features
        gram.diagonal().add_(self.l2)
        return {"mean": mean, "solve": torch.linalg.solve(gram, features.T).T.contiguous()}

    def fit(self, train: Data) -> Model:
        return Ridge(train)
