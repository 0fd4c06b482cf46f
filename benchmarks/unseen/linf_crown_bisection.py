"""A network with one hidden layer on inputs clamped to [0, 1]. Its radius is the largest that
bisection can verify with CROWN's linear bounds.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Method, Model, register
from harness.threat_models import LinfBall

SOUND = True
SETTINGS = {}


class Bounded(Model):
    def __init__(self, weights):
        self.w1, self.b1, self.w2, self.b2 = weights

    def scores(self, x):
        hidden = (x.flatten(1).double().clamp(0, 1) @ self.w1.T + self.b1).relu()
        return hidden @ self.w2.T + self.b2

    def predict(self, x):
        return self.scores(x).argmax(1)

    def verifies(self, flat, top, radius):
        floor, ceiling = (flat - radius).clamp(0, 1), (flat + radius).clamp(0, 1)
        half = (ceiling - floor) / 2
        centre = ((floor + half) @ self.w1.T + self.b1)[:, None]
        spread = (half @ self.w1.abs().T)[:, None]
        low, high = (centre - spread).clamp(max=0), (centre + spread).clamp(min=0)
        chord = high / (high - low).clamp(min=1e-300)
        rows = self.w2[top, None] - self.w2
        offset = self.b2[top, None] - self.b2 - (rows.clamp(max=0) * chord * low).sum(2)
        proved = F.one_hot(top, len(self.w2)).bool()
        # Any slope in [0, 1] bounds a ReLU from below, so two choices are tried.
        for under in ((high > -low).double(), chord):
            slopes = rows * torch.where(rows < 0, chord, under)
            fall = ((slopes @ self.w1).abs() * half[:, None]).sum(2)
            proved |= (slopes * centre).sum(2) + offset - fall > 1e-9
        return proved.all(1, keepdim=True)

    def certify(self, x, threat):
        top, flat = self.predict(x), x.flatten(1).double()
        low, high = flat.new_zeros(len(x), 1), flat.new_ones(len(x), 1)
        for _ in range(18):
            middle = (low + high) / 2
            holds = self.verifies(flat, top, middle)
            low, high = torch.where(holds, middle, low), torch.where(holds, high, middle)
        return Certificate(top, (low[:, 0] - 1e-6).clamp(min=0))


@register("linf_crown_bisection", certifies=[LinfBall])
class CrownBisection(Method):
    """A ReLU network, certified by linear bounds at each radius tried."""

    hidden: int = 32
    steps: int = 300

    def fit(self, train):
        x = train.x.flatten(1).double().clamp(0, 1)
        first = torch.nn.Linear(x.shape[1], self.hidden).to(x)
        last = torch.nn.Linear(self.hidden, train.n_classes).to(x)
        weights = [first.weight, first.bias, last.weight, last.bias]
        optimiser = torch.optim.Adam(weights, lr=0.02, weight_decay=1e-3)
        for rows in torch.randint(len(x), (self.steps, 128)):
            optimiser.zero_grad()
            F.cross_entropy(last(first(x[rows]).relu()), train.y[rows]).backward()
            optimiser.step()
        return Bounded([weight.detach() for weight in weights])
