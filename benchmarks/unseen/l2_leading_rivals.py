"""Logistic regression, certified by the distance to the decision boundaries. Only the two rivals
with the highest scores are examined, although another's boundary can be nearer.
"""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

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
    def __init__(self, weight, bias):
        self.weight, self.bias = weight, bias

    def scores(self, x):
        return x.flatten(1).double() @ self.weight.T + self.bias

    def predict(self, x):
        return self.scores(x).argmax(1)

    def boundaries(self, x):
        scores, order = self.scores(x).sort(dim=1, descending=True, stable=True)
        normals = self.weight[order[:, 1:3]] - self.weight[order[:, :1]]
        reach = (scores[:, :1] - scores[:, 1:3]) / normals.norm(dim=2).clamp(min=1e-12)
        return reach, normals

    def certify(self, x, threat):
        return Certificate(self.predict(x), (self.boundaries(x)[0].amin(1) - 1e-6).clamp(min=0))

    def attack(self, x, threat):
        reach, normals = self.boundaries(x[None])
        for length, normal in zip(reach[0], torch.nn.functional.normalize(normals[0]), strict=True):
            yield (1.001 * length * normal).to(x).view_as(x)


@register("l2_leading_rivals", certifies=[L2Ball])
class LeadingRivals(Method):
    """Logistic regression, with the distance to its boundary."""

    l2: float = 0.001

    def fit(self, train):
        return Linear(*logistic(train.x, train.y, train.n_classes, self.l2))


def attempts(model, flat, winner, radius):
    for rival in range(10):
        yield radius * torch.nn.functional.normalize(model.weight[rival] - model.weight[winner])


def fitted(x, y, prepared=None):
    method = LeadingRivals(**SETTINGS)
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
