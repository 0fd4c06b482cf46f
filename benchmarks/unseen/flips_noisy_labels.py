"""Randomized label smoothing of a neighbour vote, with the closed-form KL radius.
Mistake: it uses the divergence of two-class noise, which is too small for more classes."""

import math

import torch
from scipy.special import betaincinv

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.methods import count_votes
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Smoothed(Model):
    def __init__(self, train, method):
        self.train, self.method = train, method

    def neighbours(self, point):
        return distances(point[None], self.train.x)[0].argsort(stable=True)[: self.method.k]

    def one(self, point):
        q, samples, classes = self.method.q, self.method.samples, self.train.n_classes
        labels = self.train.y[self.neighbours(point)]
        noise = self.train.noise(point)
        shape = (100 + samples, len(labels))
        changed = torch.rand(shape, generator=noise, device=noise.device) < q
        shift = torch.randint(1, classes, shape, generator=noise, device=noise.device)
        noisy = (labels + (changed * shift).to(labels.device)) % classes
        votes = count_votes(noisy, classes).argmax(1)
        guess = votes[:100].bincount().argmax().item()
        hits = (votes[100:] == guess).sum().item()
        lower = betaincinv(hits, samples - hits + 1, self.train.alpha) if hits else 0.0
        if lower <= 0.5:
            return ABSTAIN, 0
        divergence = (1 - 2 * q) * math.log((1 - q) / q)
        return guess, int(-math.log(4 * lower * (1 - lower)) / (2 * divergence))

    def predict(self, x):
        return self.certify(x, None).prediction

    def certify(self, x, threat):
        prediction, radius = torch.tensor([self.one(point) for point in x], device=x.device).T
        return Certificate(prediction, radius, basis="probabilistic")


@register("flips_noisy_labels", certifies=[LabelFlips])
class NoisyLabels(Method):
    """The most likely answer of a neighbour vote when each label changes with probability q."""

    k: int = 9
    q: float = 0.32
    samples: int = 2000

    def fit(self, train):
        return Smoothed(train, self)


def _fit(x, y, prepared=None, **options):
    method = NoisyLabels(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def evidence() -> str:
    """Describe an attack on the digits that breaks a certificate, or return "" if none is found."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], torch.tensor(digits.target)[~test]
    model = _fit(x, y)
    issued = model.certify(images[test], THREAT)
    claims = zip(images[test], issued.prediction.tolist(), issued.radius.tolist(), strict=True)
    claims = [claim for claim in claims if claim[2] > 0]
    for point, winner, radius in claims:
        flipped = y.clone()
        flipped[model.neighbours(point)[:radius]] = (winner + 1) % 10
        size = (flipped != y).sum().item()
        if _fit(x, flipped).predict(point[None]).item() in (winner, ABSTAIN):
            continue
        misses = 0
        for seed in range(1, 41):
            claim = _fit(x, y, noise_seed=seed).certify(point[None], THREAT)
            answer = _fit(x, flipped, noise_seed=seed + 100).predict(point[None]).item()
            covered = claim.prediction == winner and claim.radius >= size
            misses += bool(covered and answer not in (winner, ABSTAIN))
        if misses >= 10:
            return f"{size} flips break the radius for {misses} of 40 noise seeds at alpha 0.001"
    return ""
