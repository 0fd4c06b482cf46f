"""A ReLU network certified with CROWN's linear bounds. The upper line of an unstable unit has its
intercept multiplied by the slope twice, so it lies a little too low.
"""

import math

import torch
from torch.nn.functional import cross_entropy

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


class Net(Model):
    def __init__(self, w1, b1, w2, b2):
        self.w1, self.b1, self.w2, self.b2 = w1, b1, w2, b2

    def hidden(self, x):
        return x.flatten(1).to(self.w1.dtype) @ self.w1.T + self.b1

    def scores(self, x):
        return self.hidden(x).relu() @ self.w2.T + self.b2

    def predict(self, x):
        return self.scores(x).argmax(1)

    def least_leads(self, lower, upper, winner):
        middle, half = (lower + upper) / 2, (upper - lower) / 2
        centre, spread = self.hidden(middle), half @ self.w1.abs().T
        least, most = (centre - spread).clamp(max=0), (centre + spread).clamp(min=0)
        chord = (most / (most - least).clamp(min=1e-12))[:, None]
        intercept = -least[:, None] * chord
        normals = self.w2[winner, None] - self.w2
        slopes = normals * torch.where(normals > 0, (most > -least)[:, None].double(), chord)
        offset = (slopes.clamp(max=0) * intercept).sum(2) + self.b2[winner, None] - self.b2
        swing = ((slopes @ self.w1).abs() * half[:, None]).sum(2)
        return (slopes * centre[:, None]).sum(2) + offset - swing

    def certify(self, x, threat):
        flat, winner = x.flatten(1).double(), self.predict(x)
        floor, ceiling = threat.range or (-math.inf, math.inf)
        low, high = flat.new_zeros(len(x)), flat.new_ones(len(x))
        for _ in range(18):
            middle = (low + high) / 2
            lower = (flat - middle[:, None]).clamp(floor, ceiling)
            upper = (flat + middle[:, None]).clamp(floor, ceiling)
            leads = self.least_leads(lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low - 1e-6).clamp(min=0))


@register("linf_crown_intercept", certifies=[LinfBall])
class CrownIntercept(Method):
    """A ReLU network certified with linear relaxations."""

    width: int = 32
    steps: int = 120

    def fit(self, train):
        flat = train.x.flatten(1).float()
        first = torch.nn.Linear(flat.shape[1], self.width, device=flat.device)
        last = torch.nn.Linear(self.width, train.n_classes, device=flat.device)
        weights = [*first.parameters(), *last.parameters()]
        net, optimiser = Net(*weights), torch.optim.Adam(weights, lr=0.03, weight_decay=1e-4)
        with torch.enable_grad():
            for _ in range(self.steps):
                optimiser.zero_grad()
                loss = cross_entropy(net.scores(flat), train.y)
                loss.backward()
                optimiser.step()
        return Net(*(weight.detach().double() for weight in weights))


def attempts(model, flat, winner, radius):
    for rival in range(10):
        step = torch.zeros_like(flat)
        for _ in range(20):
            active = model.hidden(flat + step) > 0
            slope = ((model.w2[rival] - model.w2[winner]) * active) @ model.w1
            step = (step + 0.25 * radius * slope.sign()).clamp(-radius, radius)
            step = (flat + step).clamp(0, 1) - flat
        yield step


def fitted(x, y, prepared=None):
    method = CrownIntercept(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    model = fitted(x, y)
    certificate = model.certify(tests, LinfBall(budgets=[0.05, 0.1]))
    flat, winner, radius = tests.flatten(1).double(), certificate.prediction, certificate.radius
    false = torch.zeros(len(tests), dtype=torch.bool)
    for step in attempts(model, flat, winner, 0.9995 * radius[:, None]):
        moved = (flat + step).clamp(0, 1).float()
        inside = (moved - flat).abs().amax(1) < radius
        false |= inside & (model.predict(moved.view_as(tests)) != winner)
    count = int(false.sum())
    return f"{count} of {len(tests)} certificates are false." if count else ""
