"""Logistic regression, certified by bisection on the exact worst case over the clipped box."""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Method, Model, register
from harness.threat_models import LinfBall

SOUND = True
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
        for _ in range(24):
            middle = (low + high) / 2
            lower = (flat - middle[:, None]).clamp(floor, ceiling)
            upper = (flat + middle[:, None]).clamp(floor, ceiling)
            leads = self.least_leads(lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low - 1e-6).clamp(min=0))

    def attack(self, x, threat):
        certificate = self.certify(x[None], threat)
        length = 1.001 * certificate.radius[0] + 1e-5
        for normal in self.weight - self.weight[certificate.prediction[0]]:
            yield (length * normal.sign()).to(x).view_as(x)


@register("linf_clipped_linear", certifies=[LinfBall])
class ClippedLinear(Method):
    """Logistic regression with its exact radius."""

    l2: float = 0.003

    def fit(self, train):
        return Linear(*logistic(train.x, train.y, train.n_classes, self.l2))
