"""Gaussian smoothing of a bagged committee of ridge classifiers. The mistake: all members vote
on the same noisy copies, and the confidence bound counts their votes as independent trials.
"""

import torch
import torch.nn.functional as F
from scipy.stats import beta, binom, norm

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


class Committee(Model):
    def __init__(self, weight, bias, method, train):
        self.weight, self.bias, self.train = weight, bias, train
        self.sigma, self.samples = method.sigma, method.samples

    def members(self, x):
        logits = x.flatten(1).to(self.weight) @ self.weight.flatten(0, 1).T
        return logits.view(len(x), *self.bias.shape) + self.bias

    def scores(self, x):
        return self.members(x).mean(1)

    def count(self, example, draws, generator):
        noise = torch.randn(draws, example.numel(), generator=generator, device=generator.device)
        votes = self.members(example.flatten() + self.sigma * noise.to(example)).argmax(2)
        return torch.bincount(votes.flatten(), minlength=self.train.n_classes)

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


@register("l2_committee_smoothing", certifies=[L2Ball])
class CommitteeSmoothing(Method):
    """Bagged ridge classifiers vote under Gaussian noise."""

    sigma: float = 0.25
    samples: int = 150
    members: int = 16

    def fit(self, train):
        inputs = train.x.flatten(1)
        targets = F.one_hot(train.y, train.n_classes).to(inputs)
        ridge = 4 * self.sigma**2 * torch.eye(inputs.shape[1]).to(inputs)
        weights, biases = [], []
        for rows in torch.randint(len(inputs), (self.members, len(inputs))):
            x, y = inputs[rows], targets[rows]
            z = x - x.mean(0)
            weights.append(torch.linalg.solve(z.T @ z / len(z) + ridge, z.T @ y / len(z)).T)
            biases.append(y.mean(0) - weights[-1] @ x.mean(0))
        return Committee(torch.stack(weights), torch.stack(biases), self, train)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = CommitteeSmoothing(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    # The same smoothed classifier, estimated from many more draws.
    judge = CommitteeSmoothing(**{**SETTINGS, "samples": 10_000}).seeded_fit(train)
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

    weight = model.weight.mean(0)
    for row in weight:
        attempt(reach * F.normalize(row - weight[top], dim=1))

    count, allowed = int(false.sum()), train.alpha * len(x)
    if binom.sf(count - 1, len(x), train.alpha) > 1e-4:
        return ""
    return f"{count} of {len(x)} certificates are false, where alpha allows {allowed:.2f}"
