"""A k-nearest-neighbour vote on labels that are first cleaned: a label is overruled if its own
nearest neighbours agree on another. The certificate counts one vote per flip, although a flip
also changes how other labels are cleaned.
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


class Neighbours(Model):
    def __init__(self, x, y, n_classes, k):
        self.x, self.y, self.n_classes, self.k = x, y, n_classes, min(k, len(x))

    def ranking(self, x):
        return distances(x, self.x).argsort(dim=1, stable=True)

    def counts(self, x):
        return one_hot(self.y[self.ranking(x)[:, : self.k]], self.n_classes).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_cleaned_neighbours", certifies=[LabelFlips])
class CleanedNeighbours(Method):
    """Nearest neighbours, after correcting labels that their neighbours all contradict."""

    k: int = 15
    judges: int = 3

    def prepare(self, inputs):
        gaps = distances(inputs.x, inputs.x).fill_diagonal_(math.inf)
        return {"graph": gaps.argsort(dim=1, stable=True)[:, : self.judges].clone()}

    def fit(self, train):
        around = train.y[train.prepared["graph"]]
        agreed = (around == around[:, :1]).all(1)
        cleaned = torch.where(agreed, around[:, 0], train.y)
        return Neighbours(train.x, cleaned, train.n_classes, self.k)


def attempts(model, y, point, winner, radius):
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    order = model.ranking(point)[0, : model.k]
    friends = order[y[order] == winner]
    for centre in friends[:3] if radius >= 3 else ():
        around = model.ranking(model.x[centre][None])[0]
        yield around[1 : radius + 1], rival


def fitted(x, y, prepared=None):
    method = CleanedNeighbours(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    prepared = CleanedNeighbours(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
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
