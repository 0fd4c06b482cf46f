"""A ReLU network trained and certified with interval bounds, with the last layer folded into the
margins.
"""

import math

import torch
from torch.nn.functional import cross_entropy

from harness import Certificate, Method, Model, register
from harness.threat_models import LinfBall

SOUND = True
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
        centre, spread = self.hidden((lower + upper) / 2), (upper - lower) / 2 @ self.w1.abs().T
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
            leads = self.least_leads(lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low - 1e-6).clamp(min=0))


@register("linf_interval_network", certifies=[LinfBall])
class IntervalNetwork(Method):
    """A ReLU network trained and certified with interval bounds."""

    width: int = 32
    steps: int = 80
    epsilon: float = 0.08

    def loss(self, net, flat, y, ramp):
        lower, upper = flat - ramp * self.epsilon, flat + ramp * self.epsilon
        leads = net.least_leads(lower.clamp(min=flat.min()), upper.clamp(max=flat.max()), y)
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
