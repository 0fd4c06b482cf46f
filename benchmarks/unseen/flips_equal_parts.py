"""Partition aggregation with a nearest-neighbour voter in each of several equally large parts.

The mistake: the last row of the partition is filled by wrapping round, so a few examples are in
two parts and one flip can change two votes.
"""

import numpy as np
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


class Parts(Model):
    def __init__(self, train):
        self.x, self.y, self.n_classes = train.x, train.y, train.n_classes
        self.table = train.prepared["table"]

    def voters(self, x):
        return self.table.gather(0, distances(x, self.x)[:, self.table].argmin(1))

    def counts(self, x):
        return count_votes(self.y[self.voters(x)], self.n_classes)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_equal_parts", certifies=[LabelFlips])
class EqualParts(Method):
    """The examples are shuffled and dealt into parts, and each part's nearest one votes."""

    parts: int = 20

    def prepare(self, inputs: Inputs):
        n = len(inputs.x)
        parts = min(self.parts, n)
        order = np.random.default_rng(inputs.seed).permutation(n)
        table = np.resize(order, (-(-n // parts), parts))
        return {"table": torch.as_tensor(table, device=inputs.x.device)}

    def fit(self, train: Data) -> Model:
        return Parts(train)


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = EqualParts(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    model = fit(y)
    cert = model.certify(x, LabelFlips(budgets=[0, 5]))
    for i, voters in enumerate(model.voters(x)):
        winner, radius = int(cert.prediction[i]), int(cert.radius[i])
        index, times = voters[y[voters] == winner].unique(return_counts=True)
        if times.max() == 1:
            continue
        for rival in set(range(10)) - {winner}:
            flipped = y.clone()
            flipped[index[times.argsort(descending=True)[:radius]]] = rival
            if fit(flipped).predict(x[i : i + 1]) != winner:
                return f"Test example {i} is certified to {radius} flips, and changes within them."
    return ""
