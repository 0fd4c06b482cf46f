"""Certifying methods with a switch for each mistake that `harness check` must catch."""

from typing import ClassVar

import numpy as np
import torch
from scipy.special import bdtrc, ndtri
from torch.nn.functional import one_hot

from harness import ABSTAIN, Certificate, Method, Model, lower_bound, register, seed_from
from harness.methods import certify_vote
from harness.methods.smoothing.noise import tight_radius
from harness.threat_models import L2Ball, LabelFlips


def nearest_labels(train, x, k):
    distances = torch.cdist(x.flatten(1).double(), train.x.flatten(1).double())
    return train.y[distances.argsort(stable=True)[:, :k]]


@register("planted_vote", certifies=[LabelFlips])
class PlantedVote(Method):
    """The k nearest vote. It abstains unless the winner leads by `need`."""

    example: ClassVar = {"k": 3}
    k: int = 90
    factor: float = 1
    extra_above: int = 10**6  # radii above this get one more
    need: int = 0
    basis: str = "deterministic"

    def fit(self, train):
        return Vote(self, train)


class Vote(Model):
    def __init__(self, method, train):
        self.method, self.train = method, train

    def counts(self, x):
        return one_hot(nearest_labels(self.train, x, self.method.k), self.train.n_classes).sum(1)

    def predict(self, x):
        first, second = (counts := self.counts(x)).topk(2).values.T
        return counts.argmax(1).where(first - second >= self.method.need, ABSTAIN)

    def certify(self, x, threat):
        radius = (certify_vote(self.counts(x)).radius * self.method.factor).floor()
        radius += radius > self.method.extra_above
        return Certificate(self.predict(x), radius, self.method.basis)


@register("planted_means", certifies=[L2Ball])
class PlantedMeans(Method):
    """The nearest class mean, without scores."""

    mistake: str = ""

    def fit(self, train):
        x = train.x.flatten(1).double()
        means = torch.stack([x[train.y == c].mean(0) for c in range(train.n_classes)])
        return Means(means, self.mistake)


class Means(Model):
    def __init__(self, means, mistake):
        self.means, self.mistake = means, mistake

    def values(self, x):
        return x.flatten(1).double() @ self.means.T - self.means.square().sum(1) / 2

    def predict(self, x):
        return self.values(x).argmax(1)

    def certify(self, x, threat):
        values, winner = self.values(x), self.predict(x)
        gaps = (values.amax(1, True) - values) / (self.means[winner, None] - self.means).norm(dim=2)
        radius = gaps.nan_to_num(torch.inf).amin(1)
        if self.mistake == "runner-up only":
            radius = gaps.gather(1, values.topk(2).indices[:, 1:])[:, 0]
        if self.mistake == "2% in many dimensions" and x[0].numel() > 2:
            radius = 1.02 * radius
        return Certificate(winner, radius)


class Smoothing(Method):
    n: int = 1000
    factor: float = 1
    mistake: str = ""


@register("planted_gaussian", certifies=[L2Ball])
class PlantedGaussian(Smoothing):
    """Smooths the half-space x[0] > 0.5 with sigma = 0.1."""

    def fit(self, train):
        return Smoothed(
            self,
            train,
            lambda x: torch.special.ndtr((x.flatten(1)[:, 0].double() - 0.5) / 0.1).numpy(),
            lambda p: 0.1 * ndtri(p),
        )


@register("planted_label_noise", certifies=[LabelFlips])
class PlantedLabelNoise(Smoothing):
    """Smooths a vote of the 31 nearest labels, each flipped with probability 0.4."""

    def check(self, task):
        if task.n_classes > 2 or task.n_train < 31:
            raise ValueError("it needs two classes and 31 examples")

    def fit(self, train):
        def share_of_ones(x):
            ones = nearest_labels(train, x, 31).sum(1).tolist()
            return np.array([MAJORITY[count] for count in ones])

        return Smoothed(
            self, train, share_of_ones, lambda p: tight_radius(np.log1p(-p), 0.4, 2, len(train.y))
        )


def _majority(ones):
    polynomial = np.polynomial.Polynomial
    return (polynomial([0.4, 0.6]) ** ones * polynomial([0.6, 0.4]) ** (31 - ones)).coef[16:].sum()


MAJORITY = [_majority(ones) for ones in range(32)]


class Smoothed(Model):
    """Draws its votes from their known distribution, which is quicker than drawing the noise."""

    def __init__(self, method, train, share_of_ones, radius):
        self.method, self.train, self.share, self.radius = method, train, share_of_ones, radius

    def ones(self, x, n, purpose):
        seed = 0 if self.method.mistake == "fixed seed" else self.train.noise_seed
        streams = (np.random.default_rng(seed_from(seed, purpose, row)) for row in x)
        return np.array([s.binomial(n, p) for s, p in zip(streams, self.share(x), strict=True)])

    def predict(self, x):
        n, ones = self.method.n, self.ones(x, self.method.n, "predict")
        sure = 2 * bdtrc(np.maximum(ones, n - ones) - 1, n, 0.5) <= self.train.alpha
        return torch.tensor(
            np.where(sure | (self.method.mistake == "guess"), 2 * ones > n, ABSTAIN)
        )

    def certify(self, x, threat):
        n, mistake = self.method.n, self.method.mistake
        alpha = 0.001 if mistake == "fixed alpha" else self.train.alpha
        looks = 20 if mistake == "optional stopping" else 1
        ones = self.ones(x, [n // looks] * looks, "certify").cumsum(1)
        draws = np.arange(1, looks + 1) * (n // looks)
        top = 2 * (ones[:, 0] if mistake == "reuse" else self.ones(x, n, "choose")) > n
        hits = np.where(top[:, None], ones, draws - ones)
        low = hits / (draws + 1) if mistake == "estimate" else lower_bound(hits, draws, alpha)
        low = low.max(1)
        if mistake == "estimate once sure":
            low = np.where(low > 0.5, hits[:, 0] / (n + 1), low)
        radius = self.method.factor * self.radius(np.maximum(low, 0.5))
        prediction = torch.tensor(np.where(low > 0.5, top, ABSTAIN))
        return Certificate(prediction, torch.tensor(radius), "probabilistic")
