"""Nearest neighbours after each feature is divided by its pooled standard deviation.

The mistake: the deviation is taken within classes, so flips also change who the neighbours are.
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


def pooled_deviation(train):
    x = train.x.flatten(1).double()
    members = torch.nn.functional.one_hot(train.y, train.n_classes).double()
    means = members.T @ x / members.sum(0).clamp(min=1)[:, None]
    return (x - members @ means).square().mean(0).sqrt()


class Neighbours(Model):
    def __init__(self, train, scale, k):
        self.y, self.n_classes, self.scale, self.k = train.y, train.n_classes, scale, k
        self.points = train.x.flatten(1) / scale

    def order(self, x):
        return distances(x.flatten(1) / self.scale, self.points).argsort(dim=1, stable=True)

    def counts(self, x):
        return count_votes(self.y[self.order(x)[:, : self.k]], self.n_classes)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_standardised_knn", certifies=[LabelFlips])
class StandardisedKnn(Method):
    """A vote of the k nearest examples, in standardised features."""

    k: int = 15
    floor: float = 0.1
    """Added to each deviation, so that constant features do no harm."""

    def fit(self, train: Data) -> Model:
        return Neighbours(train, pooled_deviation(train) + self.floor, self.k)


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = StandardisedKnn(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    model = fit(y)
    cert = model.certify(x, LabelFlips(budgets=[0, 5]))
    order = model.order(x)
    for i in cert.radius.argsort(stable=True).tolist():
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
