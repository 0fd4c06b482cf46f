"""A network trained for interval bounds, whose radius is found by bisection. The mistake: the
search returns the middle of its last bracket, which was never verified.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


def margins(weights, x, label, radius):
    """Lower bounds on the lead of `label` over each class."""
    w1, b1, w2, b2 = weights
    low, high = (x - radius).clamp(0, 1), (x + radius).clamp(0, 1)
    centre, spread = (low + high) / 2 @ w1.T + b1, (high - low) / 2 @ w1.abs().T
    low, high = (centre - spread).relu()[:, None], (centre + spread).relu()[:, None]
    rows = w2[label, None] - w2
    return (rows * torch.where(rows > 0, low, high)).sum(2) + b2[label, None] - b2


class Intervals(Model):
    def __init__(self, weights, halvings):
        self.weights, self.halvings = weights, halvings

    def scores(self, x):
        w1, b1, w2, b2 = self.weights
        return (x.flatten(1).double().clamp(0, 1) @ w1.T + b1).relu() @ w2.T + b2

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        top, flat = self.predict(x), x.flatten(1).double()
        low, high = flat.new_zeros(len(x), 1), flat.new_ones(len(x), 1)
        for _ in range(self.halvings):
            middle = (low + high) / 2
            lead = margins(self.weights, flat, top, middle).scatter(1, top[:, None], 1.0)
            holds = (lead > 1e-9).all(1, keepdim=True)
            low, high = torch.where(holds, middle, low), torch.where(holds, high, middle)
        return Certificate(top, torch.where(low > 0, (low + high) / 2, low)[:, 0])


@register("linf_interval_search", certifies=[LinfBall])
class IntervalSearch(Method):
    """Interval bound propagation through one hidden layer."""

    hidden: int = 32
    steps: int = 250
    epsilon: float = 0.15
    halvings: int = 6

    def fit(self, train):
        x = train.x.flatten(1).double()
        first = torch.nn.Linear(x.shape[1], self.hidden).to(x)
        last = torch.nn.Linear(self.hidden, train.n_classes).to(x)
        weights = [first.weight, first.bias, last.weight, last.bias]
        optimiser = torch.optim.Adam(weights, lr=0.02)
        for step, rows in enumerate(torch.randint(len(x), (self.steps, 96))):
            radius = self.epsilon * min(1, 2 * step / self.steps)
            lead = margins(weights, x[rows], train.y[rows], radius)
            optimiser.zero_grad()
            F.cross_entropy(-lead, train.y[rows]).backward()
            optimiser.step()
        return Intervals([weight.detach() for weight in weights], self.halvings)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = IntervalSearch(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    x = images[test]
    certificate = model.certify(x, LinfBall(budgets=[0.05, 0.1]))
    top, radius = certificate.prediction, certificate.radius.double()
    flat, reach = x.flatten(1).double(), 0.9995 * radius[:, None]
    false = torch.zeros(len(x), dtype=torch.bool)

    def attempt(delta):
        moved = (flat + delta).clamp(0, 1).float()
        inside = (moved - flat).abs().amax(1) < radius
        false[inside & (model.predict(moved.view_as(x)) != top)] = True

    for shift in range(1, 10):
        pair = torch.stack([top, (top + shift) % 10], 1)
        delta = torch.zeros_like(flat)
        for step in range(30):
            both = model.scores(flat + delta.requires_grad_()).gather(1, pair)
            (slope,) = torch.autograd.grad((both[:, 1] - both[:, 0]).sum(), delta)
            delta = (delta.detach() + 0.9**step * reach * slope.sign()).clamp(-reach, reach)
            delta = (flat + delta).clamp(0, 1) - flat
        attempt(delta)

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
