"""Randomized smoothing of a logistic regression, in which extreme noise values are clipped. The
Gaussian radius is kept, although the clipped noise is narrower.
"""

import math

import numpy as np
import torch
from scipy import stats
from torch.nn.functional import one_hot

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


def logistic(x, y, n_classes, l2):
    """The weights and biases of a logistic regression, by gradient descent."""
    flat, targets = x.flatten(1).double(), one_hot(y, n_classes).double()
    a = torch.nn.functional.pad(flat - flat.mean(0), (0, 1), value=1.0)
    rate = 2 / (a.square().sum(1).mean() + 2 * l2)
    w = speed = a.new_zeros(n_classes, a.shape[1])
    for _ in range(150):
        speed = 0.9 * speed + ((a @ w.T).softmax(1) - targets).T @ a / len(a) + l2 * w
        w = w - rate * speed
    return w[:, :-1], w[:, -1] - w[:, :-1] @ flat.mean(0)


class Smoothed(Model):
    def __init__(self, weight, bias, train, sigma, samples):
        self.weight, self.bias = weight, bias
        self.train, self.sigma, self.samples = train, sigma, samples

    def scores(self, x):
        return x.flatten(1).double() @ self.weight.T + self.bias

    def votes(self, example, noise):
        noisy = example.flatten().double() + self.sigma * noise.double().clamp(-1.25, 1.25)
        return (noisy @ self.weight.T + self.bias).argmax(1).bincount(minlength=len(self.bias))

    def draw(self, example, count, generator):
        noise = torch.randn(count, example.numel(), generator=generator, device=example.device)
        return self.votes(example, noise)

    def tally(self, example):
        """A guess at the class, and independent counts."""
        generator = self.train.noise(example)
        guess = int(self.draw(example, 64, generator).argmax())
        return guess, self.draw(example, self.samples, generator)

    def predict(self, x):
        top, classes = torch.stack([self.tally(example)[1] for example in x]).topk(2)
        first, second = top.T.cpu().numpy()
        sure = 2 * stats.binom.sf(first - 1, first + second, 0.5) <= self.train.alpha
        return classes[:, 0].where(torch.as_tensor(sure, device=x.device), ABSTAIN)

    def certify(self, x, threat):
        tallies = [self.tally(example) for example in x]
        guess, hits, total = np.array([(c, int(n[c]), int(n.sum())) for c, n in tallies]).T
        p = np.where(hits > 0, stats.beta.ppf(self.train.alpha, hits.clip(1), total - hits + 1), 0)
        radius = self.sigma * stats.norm.ppf(p.clip(0.5))
        winner = torch.as_tensor(np.where(p > 0.5, guess, ABSTAIN), device=x.device)
        return Certificate(winner, torch.as_tensor(radius, device=x.device), basis="probabilistic")


@register("l2_truncated_smoothing", certifies=[L2Ball])
class TruncatedSmoothing(Method):
    """Logistic regression under Gaussian noise."""

    l2: float = 0.003
    sigma: float = 0.25
    samples: int = 3000

    def fit(self, train):
        weight, bias = logistic(train.x, train.y, train.n_classes, self.l2)
        return Smoothed(weight, bias, train, self.sigma, self.samples)


def fitted(x, y, prepared=None):
    method = TruncatedSmoothing(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    tests, misses = tests[:150], 0
    model = fitted(x, y)
    certificate = model.certify(tests, L2Ball(budgets=[0.25, 0.5]))
    noise = torch.randn(10000, 64, generator=torch.Generator().manual_seed(1))
    for point, winner, radius in zip(
        tests, certificate.prediction, certificate.radius, strict=True
    ):
        if radius > 0:
            rival = model.votes(point, noise[:2000]).index_fill(0, winner, -1).argmax()
            normal = (model.weight[rival] - model.weight[winner]).view_as(point)
            votes = model.votes(point + 0.999 * radius * normal / normal.norm(), noise[2000:])
            misses += int(votes[rival] - votes[winner] > 4 * math.sqrt(8000))
    return f"{misses} of 150 certificates miss, at an alpha of 0.001." if misses >= 4 else ""
