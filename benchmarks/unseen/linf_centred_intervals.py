"""A ReLU network with interval bounds in centre and spread form. Clipping to the range shrinks the
spread, but the centre is left at the input.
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

    def least_leads(self, flat, lower, upper, winner):
        centre, spread = self.hidden(flat), (upper - lower) / 2 @ self.w1.abs().T
        normals = self.w2[:, None] - self.w2
        least, most = (centre - spread).relu(), (centre + spread).relu()
        leads = torch.einsum("nh,cdh->ncd", least, normals.clamp(min=0))
        leads = leads + torch.einsum("nh,cdh->ncd", most, normals.clamp(max=0))
        return leads[torch.arange(len(winner)), winner] + self.b2[winner, None] - self.b2

    def certify(self, x, threat):
        flat, winner = x.flatten(1).double(), self.predict(x)
        floor, ceiling = threat.range or (-math.inf, math.inf)
        low, high = flat.new_zeros(len(x)), flat.new_ones(len(x))
        for _ in range(24):
            middle = (low + high) / 2
            lower = (flat - middle[:, None]).clamp(floor, ceiling)
            upper = (flat + middle[:, None]).clamp(floor, ceiling)
            leads = self.least_leads(flat, lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low - 1e-6).clamp(min=0))


@register("linf_centred_intervals", certifies=[LinfBall])
class CentredIntervals(Method):
    """A ReLU network trained and certified with interval bounds."""

    width: int = 32
    steps: int = 80
    epsilon: float = 0.08

    def loss(self, net, flat, y, ramp):
        lower, upper = flat - ramp * self.epsilon, flat + ramp * self.epsilon
        leads = net.least_leads(flat, lower.clamp(min=flat.min()), upper.clamp(max=flat.max()), y)
        return cross_entropy(-leads, y) + cross_entropy(net.scores(flat), y)

    def fit(self, train):
        flat = train.x.flatten(1).float()
        first = torch.nn.Linear(flat.shape[1], self.width, device=flat.device)
        last = torch.nn.Linear(self.width, train.n_classes, device=flat.device)
        weights = [*first.parameters(), *last.parameters()]
        net, optimiser = Net(*weights), torch.optim.Adam(weights, lr=0.03, weight_decay=1e-4)
        with torch.enable_grad():
            for step in range(self.steps):
                optimiser.zero_grad()
                loss = self.loss(net, flat, train.y, min(1, 2 * step / self.steps))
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
    method = CentredIntervals(**SETTINGS)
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
