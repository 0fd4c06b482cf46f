"""Nearest neighbour in a bag that keeps each example independently, with a Monte Carlo certificate.

With q = 1 - keep, i insertions and d deletions leave a class of probability p at least
q^i (1 - (1 - p) / q^d). For i + d <= r this exceeds 1/2 whenever p q^r does.
"""

import math
from typing import ClassVar

import torch
from scipy.special import betaincinv

from harness import ABSTAIN, Certificate, Method, Model, register
from harness.threat_models import Poisoning

SOUND = True
SETTINGS = {}


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Bagged(Model):
    def __init__(self, train, keep, samples):
        self.train, self.keep, self.samples = train, keep, samples
        self.by_label = train.y.argsort(stable=True)

    def one(self, point):
        # Equal distances are ordered by label, so the order of the training set does not matter.
        order = distances(point[None], self.train.x)[0, self.by_label].argsort(stable=True)
        labels = self.train.y[self.by_label[order]].cpu()
        labels = torch.cat([labels, torch.tensor([self.train.n_classes])])  # An empty bag.
        # The rank of the nearest kept example is geometric, so no bag need be built.
        noise = self.train.noise(point)
        uniform = torch.rand(
            200 + self.samples, generator=noise, dtype=torch.float64, device=noise.device
        )
        ranks = (torch.log1p(-uniform) / math.log1p(-self.keep)).clamp(max=len(order))
        votes = labels[ranks.long().cpu()]
        guess = votes[:200].bincount().argmax().item()
        hits = (votes[200:] == guess).sum().item()
        lower = betaincinv(hits, self.samples - hits + 1, self.train.alpha) - 1e-9 if hits else 0.0
        if lower <= 0.5 or guess == self.train.n_classes:
            return ABSTAIN, 0
        return guess, math.ceil(math.log(2 * lower) / -math.log1p(-self.keep)) - 1

    def predict(self, x):
        return self.certify(x, None).prediction

    def certify(self, x, threat):
        prediction, radius = torch.tensor([self.one(point) for point in x], device=x.device).T
        return Certificate(prediction, radius, basis="probabilistic")


@register("poisoning_coin_bagging", certifies=[Poisoning])
class CoinBagging(Method):
    """The class that the nearest example of a random bag has more than half of the time."""

    keep: float = 0.05
    samples: int = 10_000
    example: ClassVar[dict] = {"keep": 0.3, "samples": 1000}

    def check(self, task):
        if not 0 < self.keep < 1:
            raise ValueError("keep must lie strictly between 0 and 1")

    def fit(self, train):
        return Bagged(train, self.keep, self.samples)
