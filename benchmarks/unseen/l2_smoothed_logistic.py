"""Randomized smoothing of a logistic regression, with Cohen et al.'s prediction and certificate."""

import numpy as np
import torch
from scipy import stats
from torch.nn.functional import one_hot

from harness import ABSTAIN, Certificate, Method, Model, register
from harness.threat_models import L2Ball

SOUND = True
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

    def votes(self, example, noise):
        noisy = example.flatten().double() + self.sigma * noise.double()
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


@register("l2_smoothed_logistic", certifies=[L2Ball])
class SmoothedLogistic(Method):
    """Logistic regression under Gaussian noise."""

    l2: float = 0.003
    sigma: float = 0.25
    samples: int = 2000

    def fit(self, train):
        weight, bias = logistic(train.x, train.y, train.n_classes, self.l2)
        return Smoothed(weight, bias, train, self.sigma, self.samples)
