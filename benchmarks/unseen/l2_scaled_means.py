"""A nearest-mean classifier on standardised pixels. The exact radius among the standardised pixels
is converted back with the mean scale, where the least scale would be needed.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Means(Model):
    def __init__(self, means, scale):
        self.means, self.scale = means, scale

    def scores(self, x):
        return (x.flatten(1).double() / self.scale) @ self.means.T - self.means.square().sum(1) / 2

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        scores = self.scores(x)
        top, winner = scores.max(1)
        reach = (top[:, None] - scores) / distances(self.means, self.means)[winner].clamp(min=1e-12)
        reach = reach.scatter(1, winner[:, None], math.inf).amin(1)
        return Certificate(winner, reach * self.scale.mean())


@register("l2_scaled_means", certifies=[L2Ball])
class ScaledMeans(Method):
    """The nearest class mean, with pixels on a common scale."""

    floor: float = 0.02

    def fit(self, train):
        flat, members = train.x.flatten(1).double(), one_hot(train.y, train.n_classes).T.double()
        scale = flat.std(0) + self.floor
        return Means(members @ (flat / scale) / members.sum(1, keepdim=True).clamp(min=1), scale)


def attempts(model, flat, winner, radius):
    weight = model.means / model.scale
    for rival in range(10):
        yield radius * torch.nn.functional.normalize(weight[rival] - weight[winner])


def fitted(x, y, prepared=None):
    method = ScaledMeans(**SETTINGS)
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
