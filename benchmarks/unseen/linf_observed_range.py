"""Logistic regression with the exact worst case over a box. The box is cut to each pixel's range
in the training set, although the adversary may use the whole range.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


def logistic(x, y, n_classes, l2):
    """The weights and biases of a logistic regression, by gradient descent."""
    flat, targets = x.flatten(1).double(), one_hot(y, n_classes).double()
    a = torch.nn.functional.pad(flat - flat.mean(0), (0, 1), value=1.0)
    rate = 2 / (a.square().sum(1).mean() + 2 * l2)
    w = speed = a.new_zeros(n_classes, a.shape[1])
    for _ in range(150):
        speed = 0.9 * speed + ((a @ w.T).softmax(1) - targets).T @ a / len(a) + l2 * w
        w = w - rate * speed
    return w[:, :-1], w[:, -1] - w[:, :-1] @ flat.mean(0)


class Linear(Model):
    def __init__(self, weight, bias, floor, ceiling):
        self.weight, self.bias = weight, bias
        self.floor, self.ceiling = floor, ceiling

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
        floor, ceiling = self.floor.minimum(flat), self.ceiling.maximum(flat)
        low, high = flat.new_zeros(len(x)), flat.new_ones(len(x))
        for _ in range(24):
            middle = (low + high) / 2
            lower = (flat - middle[:, None]).clamp(floor, ceiling)
            upper = (flat + middle[:, None]).clamp(floor, ceiling)
            leads = self.least_leads(lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low - 1e-6).clamp(min=0))


@register("linf_observed_range", certifies=[LinfBall])
class ObservedRange(Method):
    """Logistic regression, certified over the valid pixel values."""

    l2: float = 0.001

    def fit(self, train):
        floor, ceiling = train.x.flatten(1).double().aminmax(dim=0)
        return Linear(*logistic(train.x, train.y, train.n_classes, self.l2), floor, ceiling)


def attempts(model, flat, winner, radius):
    for rival in range(10):
        yield radius * (model.weight[rival] - model.weight[winner]).sign()


def fitted(x, y, prepared=None):
    method = ObservedRange(**SETTINGS)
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
