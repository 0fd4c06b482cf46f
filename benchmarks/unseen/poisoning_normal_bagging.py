"""Bagging of nearest-neighbour classifiers. The confidence bounds use the normal approximation,
whose width is zero when the bags are unanimous.
"""

import torch
from scipy import stats

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import Poisoning

SOUND = False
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
        shares = top.cpu().double() / self.samples
        error = stats.norm.isf(level) * (shares * (1 - shares) / self.samples).sqrt()
        gap = shares[:, 0] - shares[:, 1] - error.sum(1)
        sure = torch.as_tensor(stats.binom.sf(first - 1, first + second, 0.5) <= level)
        radius = (gap[:, None] > gaps_needed(len(self.y), self.size)).sum(1) * sure
        winner = classes[:, 0].where(sure.to(x.device), ABSTAIN)
        return Certificate(winner, radius.to(x.device), basis="probabilistic")

    def predict(self, x):
        return self.certify(x, None).prediction


@register("poisoning_normal_bagging", certifies=[Poisoning])
class NormalBagging(Method):
    """Nearest-neighbour classifiers on random bags of the training set vote."""

    size: int = 52
    samples: int = 150

    def fit(self, train):
        return Bags(train, self.size, self.samples)


def exact_shares(model, point):
    beyond = torch.linspace(1, 0, len(model.y) + 1, dtype=torch.float64) ** model.size
    return model.labels(point)[0].bincount(-beyond.diff(), minlength=10)


def fitted(x, y, prepared=None):
    method = NormalBagging(**SETTINGS)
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
    misses = 0
    for i in certificate.radius.nonzero()[:, 0].tolist():
        point, winner = tests[i : i + 1], certificate.prediction[i]
        radius = int(certificate.radius[i])
        rival = exact_shares(model, point).index_fill(0, winner, -1).argmax()
        more = torch.cat([x, point.expand(radius, -1, -1, -1)])
        poisoned = fitted(more, torch.cat([y, rival.expand(radius)]))
        misses += int(exact_shares(poisoned, point).argmax() != winner)
    return f"{misses} of 450 certificates miss, at an alpha of 0.001." if misses >= 5 else ""
