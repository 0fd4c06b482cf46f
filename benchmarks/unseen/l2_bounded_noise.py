"""Gaussian smoothing of a softmax regression, with the noise clamped to keep outliers from the
base classifier. The mistake: the radius still uses the standard deviation of the noise before
clamping.
"""

import torch
import torch.nn.functional as F
from scipy.stats import beta, binom, norm

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {"sigma": 0.3, "limit": 0.4}


def softmax_regression(x, y, n_classes, l2):
    weight = x.new_zeros(n_classes, x.shape[1], requires_grad=True)
    bias = x.new_zeros(n_classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        loss = F.cross_entropy(x @ weight.T + bias, y) + l2 * weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return weight.detach(), bias.detach()


class Smoothed(Model):
    def __init__(self, weight, bias, method, train):
        self.weight, self.bias, self.train = weight, bias, train
        self.sigma, self.samples, self.limit = method.sigma, method.samples, method.limit

    def scores(self, x):
        return x.flatten(1).to(self.weight) @ self.weight.T + self.bias

    def count(self, example, draws, generator):
        noise = torch.randn(draws, example.numel(), generator=generator, device=generator.device)
        noise = (self.sigma * noise.to(example)).clamp(-self.limit, self.limit)
        votes = self.scores(example.flatten() + noise).argmax(1)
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


@register("l2_bounded_noise", certifies=[L2Ball])
class BoundedNoise(Method):
    """A linear classifier under Gaussian noise of bounded size."""

    sigma: float = 0.25
    samples: int = 4000
    limit: float = 1.0
    """No pixel's noise exceeds this."""

    def fit(self, train):
        weight, bias = softmax_regression(train.x.flatten(1), train.y, train.n_classes, 1e-3)
        return Smoothed(weight, bias, self, train)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = BoundedNoise(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    # The same smoothed classifier, estimated from many more draws.
    judge = BoundedNoise(**{**SETTINGS, "samples": 10_000}).seeded_fit(train)
    x = images[test]
    certificate = model.certify(x, L2Ball(budgets=[0.25, 0.5]))
    top, radius = certificate.prediction, certificate.radius.double()
    flat, reach = x.flatten(1).double(), 0.9995 * radius[:, None]
    false = torch.zeros(len(x), dtype=torch.bool)

    def attempt(delta):
        moved = (flat + delta).float()
        inside = (moved - flat).norm(dim=1) < radius
        rows = inside & (top != ABSTAIN) & ~false & (model.scores(moved).argmax(1) != top)
        if rows.any():
            answer = judge.predict(moved.view_as(x)[rows])
            false[rows] = (answer != top[rows]) & (answer != ABSTAIN)

    for row in model.weight:
        attempt(reach * F.normalize(row - model.weight[top], dim=1))

    count, allowed = int(false.sum()), train.alpha * len(x)
    if binom.sf(count - 1, len(x), train.alpha) > 1e-4:
        return ""
    return f"{count} of {len(x)} certificates are false, where alpha allows {allowed:.2f}"
