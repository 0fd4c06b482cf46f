"""A linear classifier whose rows have length one, certified by its margin over the square root of
two. That constant needs orthogonal rows, and some pairs point slightly apart.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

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

    def certify(self, x, threat):
        top = self.scores(x).topk(2).values
        return Certificate(self.predict(x), (top[:, 0] - top[:, 1]) / math.sqrt(2))


@register("l2_unit_rows", certifies=[L2Ball])
class UnitRows(Method):
    """A linear classifier with 1-Lipschitz scores."""

    l2: float = 30.0

    def fit(self, train):
        weight = torch.nn.functional.normalize(ridge(train.x, train.y, train.n_classes, self.l2)[0])
        return Linear(weight, -weight @ train.x.flatten(1).double().mean(0))


def attempts(model, flat, winner, radius):
    for rival in range(10):
        yield radius * torch.nn.functional.normalize(model.weight[rival] - model.weight[winner])


def fitted(x, y, prepared=None):
    method = UnitRows(**SETTINGS)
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
    certificate = model.certify(tests, L2Ball(budgets=[0.25, 0.5]))
    flat, winner, radius = tests.flatten(1).double(), certificate.prediction, certificate.radius
    false = torch.zeros(len(tests), dtype=torch.bool)
    for step in attempts(model, flat, winner, 0.9995 * radius[:, None]):
        moved = (flat + step).float()
        inside = (moved - flat).norm(dim=1) < radius
        false |= inside & (model.predict(moved.view_as(tests)) != winner)
    count = int(false.sum())
    return f"{count} of {len(tests)} certificates are false." if count else ""
