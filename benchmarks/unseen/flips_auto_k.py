"""Nearest neighbours, with k set to a share of the smallest class so that none is swamped.

The mistake: k depends on the labels, and the certificate takes it as fixed.
"""

import torch

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote, count_votes
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class Neighbours(Model):
    def __init__(self, train, k):
        self.x, self.y, self.k, self.n_classes = train.x, train.y, k, train.n_classes

    def counts(self, x):
        nearest = distances(x, self.x).argsort(dim=1, stable=True)[:, : self.k]
        return count_votes(self.y[nearest], self.n_classes)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_auto_k", certifies=[LabelFlips])
class AutoK(Method):
    """A vote of the nearest examples, whose number suits the size of the classes."""

    share: float = 0.2

    def fit(self, train: Data) -> Model:
        sizes = train.y.bincount()
        return Neighbours(train, max(1, round(self.share * int(sizes[sizes > 0].min()))))


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = AutoK(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    model = fit(y)
    cert = model.certify(x, LabelFlips(budgets=[0, 5]))
    order = distances(x, model.x).argsort(dim=1, stable=True)
    for i in range(len(x)):
        winner, radius = int(cert.prediction[i]), int(cert.radius[i])
        index = order[i][y[order[i]] == winner][:radius]
        counts = y[order[i, : model.k]].bincount(minlength=10)
        counts[winner] = -1
        for rival in (counts == counts.max()).nonzero()[:, 0].tolist():
            flipped = y.clone()
            flipped[index] = rival
            if fit(flipped).predict(x[i : i + 1]) != winner:
                return f"Test example {i} is certified to {radius} flips, and changes within them."
    return ""
