"""Ridge regression on one-hot labels, with the exact certificate: against each rival, the most
harmful flips are added up.
"""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def design(x):
    return torch.nn.functional.pad(x.flatten(1).double(), (0, 1), value=1.0)


class Weighted(Model):
    """Each class's score is the sum of the weights of its training examples."""

    def __init__(self, weights, y, n_classes):
        self.weights, self.members = weights, one_hot(y, n_classes).double()

    def predict(self, x):
        return (self.weights(x) @ self.members).argmax(1)

    def certify(self, x, threat):
        weights = self.weights(x)
        winner = (weights @ self.members).argmax(1)
        slack = 1e-9 * weights.abs().sum(1, keepdim=True)
        radius = torch.full_like(winner, len(self.members))
        for rival in range(self.members.shape[1]):
            side = self.members.T[winner] - self.members[:, rival]
            lead = (weights * side).sum(1, keepdim=True)
            harm = weights * side + weights.abs()
            safe = (harm.sort(dim=1, descending=True).values.cumsum(1) < lead - slack).sum(1)
            radius = torch.where(winner == rival, radius, radius.minimum(safe))
        return Certificate(winner, radius)


@register("flips_ridge_influence", certifies=[LabelFlips])
class RidgeInfluence(Method):
    """Ridge regression on one-hot labels, with a certificate from each example's influence."""

    l2: float = 1.0

    def prepare(self, inputs):
        a = design(inputs.x)
        gram = a.T @ a + self.l2 * torch.eye(a.shape[1]).to(a)
        return {"map": torch.linalg.solve(gram, a.T)}

    def fit(self, train):
        return Weighted(lambda x: design(x) @ train.prepared["map"], train.y, train.n_classes)
