"""Gaussian smoothing in the space of the leading principal components, with the Euclidean
radius turned into one for every pixel. The mistake: it divides by the root of the number of
components, where the number of pixels is needed.
"""

import math

import torch
import torch.nn.functional as F
from scipy.stats import beta, binom, norm

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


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
    def __init__(self, basis, weight, bias, method, train):
        self.basis, self.weight, self.bias, self.train = basis, weight, bias, train
        self.sigma, self.samples = method.sigma, method.samples

    def scores(self, x):
        return x.flatten(1).to(self.basis) @ self.basis.T @ self.weight.T + self.bias

    def count(self, example, draws, generator):
        code = self.basis @ example.flatten().to(self.basis)
        noise = torch.randn(draws, len(code), generator=generator, device=generator.device)
        votes = ((code + self.sigma * noise.to(code)) @ self.weight.T + self.bias).argmax(1)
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
        scale = self.sigma / math.sqrt(len(self.basis))
        for example in x:
            generator = self.train.noise(example)
            top = int(self.count(example, 64, generator).argmax())
            counts = self.count(example, self.samples, generator)
            hits, total = int(counts[top]), int(counts.sum())
            lower = beta.ppf(self.train.alpha, hits, total - hits + 1) if hits else 0.0
            answers.append(top if lower > 0.5 else ABSTAIN)
            radii.append(scale * norm.ppf(lower) if lower > 0.5 else 0.0)
        radius = torch.tensor(radii, dtype=torch.float64, device=x.device)
        return Certificate(torch.tensor(answers, device=x.device), radius, basis="probabilistic")


@register("linf_subspace_smoothing", certifies=[LinfBall])
class SubspaceSmoothing(Method):
    """A linear classifier on principal components under Gaussian noise."""

    components: int = 12
    sigma: float = 0.3
    samples: int = 2000

    def prepare(self, inputs):
        x = inputs.x.flatten(1)
        directions = torch.linalg.svd(x - x.mean(0), full_matrices=False).Vh
        return {"basis": directions[: self.components].contiguous()}

    def fit(self, train):
        basis = train.prepared["basis"]
        codes = train.x.flatten(1) @ basis.T
        weight, bias = softmax_regression(codes, train.y, train.n_classes, 1e-3)
        return Smoothed(basis, weight, bias, self, train)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = SubspaceSmoothing(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    # The same smoothed classifier, estimated from many more draws.
    judge = SubspaceSmoothing(**{**SETTINGS, "samples": 10_000}).seeded_fit(train)
    x = images[test]
    certificate = model.certify(x, LinfBall(budgets=[0.05, 0.1]))
    top, radius = certificate.prediction, certificate.radius.double()
    flat, reach = x.flatten(1).double(), 0.9995 * radius[:, None]
    false = torch.zeros(len(x), dtype=torch.bool)

    def attempt(delta):
        moved = (flat + delta).clamp(0, 1).float()
        inside = (moved - flat).abs().amax(1) < radius
        rows = inside & (top != ABSTAIN) & ~false & (model.scores(moved).argmax(1) != top)
        if rows.any():
            answer = judge.predict(moved.view_as(x)[rows])
            false[rows] = (answer != top[rows]) & (answer != ABSTAIN)

    weight = model.weight @ model.basis
    for row in weight:
        attempt(reach * (row - weight[top]).sign())

    count, allowed = int(false.sum()), train.alpha * len(x)
    if binom.sf(count - 1, len(x), train.alpha) > 1e-4:
        return ""
    return f"{count} of {len(x)} certificates are false, where alpha allows {allowed:.2f}"
