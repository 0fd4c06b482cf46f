"""A vote of nearest-neighbour classifiers on parts of equal size. The last part is filled up by
wrapping around to the first examples, which therefore vote in two parts.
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


class Table(Model):
    def __init__(self, train, rows):
        self.train, self.rows = train, rows

    def voters(self, x):
        nearest = distances(x, self.train.x)[:, self.rows].argmin(2)
        return self.rows[torch.arange(len(self.rows)), nearest]

    def counts(self, x):
        return one_hot(self.train.y[self.voters(x)], self.train.n_classes).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_padded_parts", certifies=[LabelFlips])
class PaddedParts(Method):
    """Equal parts of the training set each vote with their nearest example."""

    parts: int = 23

    def fit(self, train):
        n = len(train.x)
        rows = torch.arange(self.parts * math.ceil(n / self.parts), device=train.x.device) % n
        return Table(train, rows.view(self.parts, -1))


def attempts(model, y, point, winner, radius):
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    voters = model.voters(point)[0]
    index, times = voters[y[voters] == winner].unique(return_counts=True)
    yield index[times.argsort(descending=True)][:radius], rival


def fitted(x, y, prepared=None):
    method = PaddedParts(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    prepared = PaddedParts(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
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
