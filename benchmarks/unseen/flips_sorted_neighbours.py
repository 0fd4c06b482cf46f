"""A k-nearest-neighbour vote. The certificate reads the runner-up from an ascending sort, so among
tied rivals it takes the highest class, and misses a lower one that would win a tie.
"""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {"k": 20}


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
        counts = self.counts(x)
        winner = counts.argmax(1, keepdim=True)
        rival = counts.scatter(1, winner, -1).argsort(dim=1, stable=True)[:, -1:]
        lead = counts.gather(1, winner) - counts.gather(1, rival) - (rival < winner).long()
        return Certificate(winner[:, 0], lead[:, 0] // 2)


@register("flips_sorted_neighbours", certifies=[LabelFlips])
class SortedNeighbours(Method):
    """The k nearest training examples vote with their labels."""

    k: int = 11

    def fit(self, train):
        return Neighbours(train.x, train.y, train.n_classes, self.k)


def attempts(model, y, point, winner, radius):
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    order = model.ranking(point)[0]
    yield order[y[order] == winner][:radius], rival


def fitted(x, y, prepared=None):
    method = SortedNeighbours(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    prepared = SortedNeighbours(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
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
