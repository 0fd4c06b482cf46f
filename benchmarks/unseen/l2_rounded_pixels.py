"""A linear classifier on pixels rounded to 8 bits, certified by the exact distance to its
boundary. The certificate ignores that rounding can lengthen a perturbation.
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

    def logits(self, x):
        pixels = (255 * x.flatten(1).double()).round() / 255
        return pixels @ self.weight.T + self.bias

    def predict(self, x):
        return self.logits(x).argmax(1)

    def certify(self, x, threat):
        scores = self.logits(x)
        top, winner = scores.max(1)
        lengths = (self.weight[:, None] - self.weight).norm(dim=2).clamp(min=1e-12)
        reach = ((top[:, None] - scores) / lengths[winner]).scatter(1, winner[:, None], math.inf)
        return Certificate(winner, (reach.amin(1) - 1e-6).clamp(min=0))


@register("l2_rounded_pixels", certifies=[L2Ball])
class RoundedPixels(Method):
    """Ridge regression on 8-bit pixels."""

    l2: float = 10.0

    def fit(self, train):
        return Linear(*ridge(train.x, train.y, train.n_classes, self.l2))


def attempts(model, flat, winner, radius):
    grid = (255 * flat).round() / 255
    for rival in range(10):
        normal = torch.nn.functional.normalize(model.weight[rival] - model.weight[winner])
        target = (255 * (grid + (radius + 0.004) * normal)).round() / 255 - flat
        yield target.sign() * (target.abs() - 0.49 / 255).clamp(min=0)


def fitted(x, y, prepared=None):
    method = RoundedPixels(**SETTINGS)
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
