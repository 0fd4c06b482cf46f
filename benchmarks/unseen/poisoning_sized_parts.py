"""Deep partition aggregation whose number of parts is derived from the size of the training set. A
few insertions change that number, and with it every part.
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

    def __init__(self, x, y, part, parts, n_classes):
        self.x, self.y, self.part, self.parts, self.n_classes = x, y, part, parts, n_classes

    def nearest(self, x):
        gaps = distances(x, self.x)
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


@register("poisoning_sized_parts", certifies=[Poisoning])
class SizedParts(Method):
    """A vote over hashed parts of a given average size."""

    part_size: int = 52

    def fit(self, train):
        parts = max(1, len(train.x) // self.part_size)
        part = buckets(train.x, train.seed, parts)
        return Parts(train.x, train.y, part, parts, train.n_classes)


def copies(point, count):
    return point + 0.02 * torch.rand(count, *point.shape[1:])


def aimed(point, wanted, count):
    """Near copies of the point, each in another of the wanted parts."""
    pool = copies(point, 8 * len(wanted))
    row = {part: i for i, part in enumerate(buckets(pool, 0, len(wanted)).tolist()) if wanted[part]}
    return pool[list(row.values())[:count]]


def attempts(model, x, y, point, winner, radius):
    model = fitted(torch.cat([x, x[:radius]]), torch.cat([y, y[:radius]]))
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    yield [], aimed(point, model.nearest(point)[0].argmin(1) == winner, radius), rival


def fitted(x, y, prepared=None):
    method = SizedParts(**SETTINGS)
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
