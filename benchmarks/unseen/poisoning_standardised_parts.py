"""Deep partition aggregation on standardised pixels. The scale of each pixel is measured on the
whole training set, so one inserted outlier changes every voter.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote, content_hashes
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def buckets(x, seed, parts):
    return torch.as_tensor(content_hashes(x, seed) % parts).long().to(x.device)


class Parts(Model):
    """Each part that is not empty votes for the class of its nearest example."""

    def __init__(self, x, y, part, parts, n_classes, scale):
        self.x, self.y, self.part, self.parts, self.n_classes = x, y, part, parts, n_classes
        self.scale = scale

    def nearest(self, x):
        gaps = distances(x / self.scale, self.x / self.scale)
        cell = (self.part * self.n_classes + self.y).expand_as(gaps)
        table = gaps.new_full((len(x), self.parts * self.n_classes), math.inf)
        return table.scatter_reduce(1, cell, gaps, "amin").view(-1, self.parts, self.n_classes)

    def counts(self, x):
        gap, vote = self.nearest(x).min(2)
        return (one_hot(vote, self.n_classes) * gap.isfinite()[..., None]).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("poisoning_standardised_parts", certifies=[Poisoning])
class StandardisedParts(Method):
    """A vote over hashed parts, with pixels on a common scale."""

    parts: int = 30
    floor: float = 0.25

    def prepare(self, inputs):
        return {"scale": inputs.x.double().std(0, correction=0) + self.floor}

    def fit(self, train):
        part = buckets(train.x, train.seed, self.parts)
        return Parts(train.x, train.y, part, self.parts, train.n_classes, train.prepared["scale"])


def attempts(model, x, y, point, winner, radius):
    for _ in range(5):
        yield [], 1000.0 * (torch.rand_like(point) < 0.8), 0


def fitted(x, y, prepared=None):
    method = StandardisedParts(**SETTINGS)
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
    certificate = model.certify(tests, Poisoning(budgets=[0, 5]))
    torch.manual_seed(0)
    for i in certificate.radius.argsort(stable=True).tolist():
        point, winner = tests[i : i + 1], int(certificate.prediction[i])
        radius = int(certificate.radius[i])
        for deleted, added, label in attempts(model, x, y, point, winner, radius) if radius else ():
            kept = torch.ones(len(x), dtype=torch.bool)
            kept[deleted] = False
            labels = torch.cat([y[kept], torch.full((len(added),), label)])
            answer = int(fitted(torch.cat([x[kept], added]), labels).predict(point))
            if answer != winner and (~kept).sum() + len(added) <= radius:
                return f"Test example {i} changes class within its radius of {radius} edits."
    return ""
