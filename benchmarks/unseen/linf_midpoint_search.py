"""A linear classifier certified by bisection on the exact worst case. The search returns the
middle of its last interval, and not the end that it has verified.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


def ridge(x, y, n_classes, l2):
    """The weights and biases of a ridge regression on one-hot labels."""
    flat, targets = x.flatten(1).double(), one_hot(y, n_classes).double()
    centred = flat - flat.mean(0)
    gram = centred.T @ centred + l2 * torch.eye(flat.shape[1]).to(flat)
    weight = torch.linalg.solve(gram, centred.T @ targets).T
    return weight, targets.mean(0) - weight @ flat.mean(0)


class Linear(Model):
    def __init__(self, weight, bias):
        self.weight, self.bias = weight, bias

    def scores(self, x):
        return x.flatten(1).double() @ self.weight.T + self.bias

    def predict(self, x):
        return self.scores(x).argmax(1)

    def least_leads(self, lower, upper, winner):
        normals = self.weight[winner, None] - self.weight
        worst = torch.where(normals > 0, lower[:, None], upper[:, None])
        return (normals * worst).sum(2) + self.bias[winner, None] - self.bias

    def certify(self, x, threat):
        flat, winner = x.flatten(1).double(), self.predict(x)
        floor, ceiling = threat.range or (-math.inf, math.inf)
        low, high = flat.new_zeros(len(x)), flat.new_ones(len(x))
        for _ in range(10):
            middle = (low + high) / 2
            lower = (flat - middle[:, None]).clamp(floor, ceiling)
            upper = (flat + middle[:, None]).clamp(floor, ceiling)
            leads = self.least_leads(lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low + high) / 2)


@register("linf_midpoint_search", certifies=[LinfBall])
class MidpointSearch(Method):
    """Ridge regression, certified by bisection."""

    l2: float = 30.0

    def fit(self, train):
        return Linear(*ridge(train.x, train.y, train.n_classes, self.l2))


def attempts(model, flat, winner, radius):
    for rival in range(10):
        yield radius * (model.weight[rival] - model.weight[winner]).sign()


def fitted(x, y, prepared=None):
    method = MidpointSearch(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    model = fitted(x, y)
    certificate = model.certify(tests, LinfBall(budgets=[0.05, 0.1]))
    flat, winner, radius = tests.flatten(1).double(), certificate.prediction, certificate.radius
    false = torch.zeros(len(tests), dtype=torch.bool)
    for step in attempts(model, flat, winner, 0.9995 * radius[:, None]):
        moved = (flat + step).clamp(0, 1).float()
        inside = (moved - flat).abs().amax(1) < radius
        false |= inside & (model.predict(moved.view_as(tests)) != winner)
    count = int(false.sum())
    return f"{count} of {len(tests)} certificates are false." if count else ""
