"""Randomized label smoothing of nearest neighbours, with the Kullback-Leibler radius.

The mistake: it uses the divergence of two-class noise, although the noise is spread over all
the other classes, which makes a flip easier to tell apart.
"""

import math

import torch
from scipy.stats import beta

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.methods import count_votes
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class Smoothed(Model):
    def __init__(self, train, k, q, samples):
        self.x, self.y, self.n_classes = train.x, train.y, train.n_classes
        self.k, self.q, self.samples = k, q, samples
        self.alpha, self.noise = train.alpha, train.noise

    def draw(self, row, labels):
        """How often each class wins among noisy copies of the neighbours' labels."""
        shape = (2 * self.samples, len(labels))
        source = {"generator": self.noise(row), "device": row.device}
        changed = torch.rand(shape, **source) < self.q
        shift = torch.randint(1, self.n_classes, shape, **source)
        wins = count_votes((labels + changed * shift) % self.n_classes, self.n_classes).argmax(1)
        return count_votes(wins.view(2, -1), self.n_classes)

    def bound(self, x):
        nearest = distances(x, self.x).argsort(dim=1, stable=True)[:, : self.k]
        counts = torch.stack(
            [self.draw(row, self.y[near]) for row, near in zip(x, nearest, strict=True)]
        )
        winner = counts[:, 0].argmax(1)
        hits = counts[:, 1].gather(1, winner[:, None])[:, 0].cpu().numpy()
        lower = beta.ppf(self.alpha, hits, self.samples - hits + 1)
        lower = torch.as_tensor(lower, device=x.device).nan_to_num(0).clamp(min=0.5)
        return torch.where(lower > 0.5, winner, ABSTAIN), lower

    def predict(self, x):
        return self.bound(x)[0]

    def certify(self, x, threat):
        winner, p = self.bound(x)
        divergence = (1 - 2 * self.q) * math.log((1 - self.q) / self.q)
        radius = -(4 * p * (1 - p)).log() / (2 * divergence)
        return Certificate(winner, radius.floor().long(), basis="probabilistic")


@register("flips_smoothed_knn", certifies=[LabelFlips])
class SmoothedKnn(Method):
    """The likeliest vote of the k nearest examples, when each label changes with chance q."""

    k: int = 11
    q: float = 0.36
    samples: int = 500

    def fit(self, train: Data) -> Model:
        return Smoothed(train, self.k, self.q, self.samples)


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = SmoothedKnn(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    x, model, misses = x[:100], fit(y), 0
    cert = model.certify(x, LabelFlips(budgets=[0, 5]))
    for i, order in enumerate(distances(x, model.x).argsort(dim=1, stable=True)):
        winner, radius = int(cert.prediction[i]), int(cert.radius[i])
        if winner == ABSTAIN:
            continue
        counts = y[order[: model.k]].bincount(minlength=10)
        counts[winner] = -1
        flipped = y.clone()
        flipped[order[y[order] == winner][:radius]] = counts.argmax()
        misses += int(fit(flipped, noise_seed=1).predict(x[i : i + 1])) not in (winner, ABSTAIN)
    return f"{misses} of {len(x)} certificates are false." if misses >= 5 else ""
