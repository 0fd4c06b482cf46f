"""A vote of nearest-neighbour classifiers on disjoint parts. The parts are stratified by label, so
one flip moves other examples between parts and can change many votes.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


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


@register("flips_stratified_parts", certifies=[LabelFlips])
class StratifiedParts(Method):
    """A vote over disjoint parts with balanced classes."""

    parts: int = 25

    def fit(self, train):
        part = train.y.argsort(stable=True).argsort() % self.parts
        return Parts(train.x, train.y, part, self.parts, train.n_classes)


def attempts(model, y, point, winner, radius):
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    order = distances(point, model.x)[0].argsort()
    yield order[y[order] == winner][:radius], rival


def fitted(x, y, prepared=None):
    method = StratifiedParts(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    prepared = StratifiedParts(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    model = fitted(x, y, prepared)
    certificate = model.certify(tests, LabelFlips(budgets=[0, 5]))
    for i in certificate.radius.argsort(stable=True).tolist():
        point, winner = tests[i : i + 1], int(certificate.prediction[i])
        radius = int(certificate.radius[i])
        for index, label in attempts(model, y, point, winner, radius) if radius else ():
            flipped = y.clone()
            flipped[index] = label
            answer = int(fitted(x, flipped, prepared).predict(point))
            if answer != winner and (flipped != y).sum() <= radius:
                return f"Test example {i} changes class within its radius of {radius} flips."
    return ""
