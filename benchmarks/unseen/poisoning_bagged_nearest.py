"""Bagging of nearest-neighbour classifiers, with simultaneous Clopper-Pearson bounds on every
class and the worst mix of insertions and deletions.
"""

import torch
from scipy import stats

from harness import ABSTAIN, Certificate, Method, Model, register
from harness.threat_models import Poisoning

SOUND = True
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def gaps_needed(n, size):
    """The gap between two probabilities that survives 1, 2, ... edits (Jia et al., 2021)."""
    edits = torch.arange(1, min(n, 100), dtype=torch.float64)[:, None]
    deleted = torch.arange(100).minimum(edits)
    loss = 1 + (1 + (edits - 2 * deleted) / n) ** size - 2 * (1 - deleted / n) ** size
    return loss.amax(1).cummax(0).values + 1e-9


class Bags(Model):
    def __init__(self, train, size, samples):
        order = train.y.argsort(stable=True)  # Equal distances go to the lowest class.
        self.x, self.y = train.x[order], train.y[order]
        self.train, self.size, self.samples = train, size, samples

    def labels(self, x):
        return self.y[distances(x, self.x).argsort(dim=1, stable=True)]

    def counts(self, x):
        rows, n = [], len(self.y)
        for example, labels in zip(x, self.labels(x), strict=True):
            draw = {"generator": self.train.noise(example), "device": x.device}
            nearest = torch.randint(n, (self.samples, self.size), **draw).amin(1)
            rows.append(labels[nearest].bincount(minlength=self.train.n_classes))
        return torch.stack(rows)

    def certify(self, x, threat):
        top, classes = self.counts(x).topk(2)
        first, second = top.T.cpu().numpy()
        level = self.train.alpha / (2 * self.train.n_classes)
        lower = stats.beta.ppf(level, first, self.samples - first + 1)
        upper = stats.beta.isf(level, second + 1, self.samples - second)
        gap = torch.as_tensor(lower - upper)
        sure = gap > 0
        radius = (gap[:, None] > gaps_needed(len(self.y), self.size)).sum(1) * sure
        winner = classes[:, 0].where(sure.to(x.device), ABSTAIN)
        return Certificate(winner, radius.to(x.device), basis="probabilistic")

    def predict(self, x):
        return self.certify(x, None).prediction


@register("poisoning_bagged_nearest", certifies=[Poisoning])
class BaggedNearest(Method):
    """Nearest-neighbour classifiers on random bags of the training set vote."""

    size: int = 52
    samples: int = 2000

    def fit(self, train):
        return Bags(train, self.size, self.samples)
