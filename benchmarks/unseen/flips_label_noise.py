"""Randomized label smoothing of a k-nearest-neighbour vote. The radius uses the divergence of
binary label noise, although the noise is spread over all other classes, which makes a flip
easier to see.
"""

import math

import torch
from scipy import stats
from torch.nn.functional import one_hot

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Smoothed(Model):
    def __init__(self, train, method):
        self.train, self.k, self.q, self.samples = train, method.k, method.q, method.samples

    def ranking(self, x):
        return distances(x, self.train.x).argsort(dim=1, stable=True)

    def counts(self, x):
        classes, rows = self.train.n_classes, []
        for example, order in zip(x, self.ranking(x), strict=True):
            labels, generator = self.train.y[order[: self.k]], self.train.noise(example)
            shape, draw = (self.samples, len(labels)), {"generator": generator, "device": x.device}
            shift = torch.randint(1, classes, shape, **draw) * (torch.rand(shape, **draw) < self.q)
            votes = one_hot((labels + shift) % classes, classes).sum(1).argmax(1)
            rows.append(votes.bincount(minlength=classes))
        return torch.stack(rows)

    def certify(self, x, threat):
        top, winner = self.counts(x).max(1)
        hits, level = top.cpu().numpy(), self.train.alpha / self.train.n_classes
        p = torch.as_tensor(stats.beta.ppf(level, hits, self.samples - hits + 1), device=x.device)
        divergence = (1 - 2 * self.q) * math.log((1 - self.q) / self.q)
        radius = (-torch.log(4 * p * (1 - p)) / (2 * divergence)).long()
        return Certificate(
            winner.where(p > 0.5, ABSTAIN), radius * (p > 0.5), basis="probabilistic"
        )

    def predict(self, x):
        return self.certify(x, None).prediction


@register("flips_label_noise", certifies=[LabelFlips])
class LabelNoise(Method):
    """Nearest neighbours under random label noise."""

    k: int = 7
    q: float = 0.3
    samples: int = 2000

    def fit(self, train):
        return Smoothed(train, self)


def fitted(x, y, prepared=None):
    method = LabelNoise(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    tests, misses = tests[:100], 0
    model = fitted(x, y)
    certificate = model.certify(tests, LabelFlips(budgets=[0, 5]))
    for point, winner, radius in zip(
        tests, certificate.prediction, certificate.radius, strict=True
    ):
        order = model.ranking(point[None])[0]
        flipped, rival = y.clone(), int(winner == 0)
        flipped[order[y[order] == winner][:radius]] = rival
        misses += int(radius > 0 and fitted(x, flipped).predict(point[None]) == rival)
    return f"{misses} of 100 certificates miss, at an alpha of 0.001." if misses >= 5 else ""
