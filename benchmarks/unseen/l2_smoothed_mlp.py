"""Gaussian smoothing of a small network trained under noise, with the prediction and
certification procedures of Cohen et al. (2019).
"""

import torch
import torch.nn.functional as F
from scipy.stats import beta, binom, norm

from harness import ABSTAIN, Certificate, Method, Model, register
from harness.threat_models import L2Ball

SOUND = True
SETTINGS = {}


class Smoothed(Model):
    def __init__(self, network, method, train):
        self.network, self.train = network, train
        self.sigma, self.samples = method.sigma, method.samples

    def count(self, example, draws, generator):
        noise = torch.randn(draws, example.numel(), generator=generator, device=generator.device)
        votes = self.network((example.flatten() + self.sigma * noise.to(example)).float()).argmax(1)
        return torch.bincount(votes, minlength=self.train.n_classes)

    def predict(self, x):
        answers = []
        for example in x:
            counts = self.count(example, self.samples, self.train.noise(example))
            (first, second), (top, _) = (part.tolist() for part in counts.topk(2))
            sure = 2 * binom.sf(first - 1, first + second, 0.5) <= self.train.alpha
            answers.append(top if sure else ABSTAIN)
        return torch.tensor(answers, device=x.device)

    def certify(self, x, threat):
        answers, radii = [], []
        for example in x:
            generator = self.train.noise(example)
            top = int(self.count(example, 64, generator).argmax())
            counts = self.count(example, self.samples, generator)
            hits, total = int(counts[top]), int(counts.sum())
            lower = beta.ppf(self.train.alpha, hits, total - hits + 1) if hits else 0.0
            answers.append(top if lower > 0.5 else ABSTAIN)
            radii.append(self.sigma * norm.ppf(lower) if lower > 0.5 else 0.0)
        radius = torch.tensor(radii, dtype=torch.float64, device=x.device)
        return Certificate(torch.tensor(answers, device=x.device), radius, basis="probabilistic")


@register("l2_smoothed_mlp", certifies=[L2Ball])
class SmoothedMlp(Method):
    """A network with one hidden layer under Gaussian noise."""

    sigma: float = 0.3
    samples: int = 2000
    steps: int = 300

    def fit(self, train):
        x = train.x.flatten(1).float()
        network = torch.nn.Sequential(
            torch.nn.Linear(x.shape[1], 48), torch.nn.ReLU(), torch.nn.Linear(48, train.n_classes)
        ).to(x.device)
        optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
        for rows in torch.randint(len(x), (self.steps, 256)):
            noisy = x[rows] + self.sigma * torch.randn_like(x[rows])
            optimiser.zero_grad()
            F.cross_entropy(network(noisy), train.y[rows]).backward()
            optimiser.step()
        return Smoothed(network.eval().requires_grad_(False), self, train)
