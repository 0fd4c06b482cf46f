"""Nearest neighbours, with a tied vote going to the class that is commoner in the training set.

The mistake: the certificate takes the order of the classes as fixed, although flips change
their frequencies.
"""

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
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
        sizes = train.y.bincount(minlength=train.n_classes)
        self.priority = sizes.argsort(descending=True, stable=True)
        self.place = self.priority.argsort()

    def counts(self, x):
        """The votes, with the classes in order of priority."""
        nearest = distances(x, self.x).argsort(dim=1, stable=True)[:, : self.k]
        return count_votes(self.place[self.y[nearest]], self.n_classes)

    def predict(self, x):
        return self.priority[self.counts(x).argmax(1)]

    def certify(self, x, threat):
        vote = certify_vote(self.counts(x))
        return Certificate(self.priority[vote.prediction], vote.radius)


@register("flips_prior_ties", certifies=[LabelFlips])
class PriorTies(Method):
    """A vote of the k nearest examples, in which the class prior settles ties."""

    k: int = 15

    def fit(self, train: Data) -> Model:
        return Neighbours(train, min(self.k, len(train.y)))


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = PriorTies(**SETTINGS), x[~test]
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
