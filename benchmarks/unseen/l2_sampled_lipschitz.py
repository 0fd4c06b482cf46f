"""A ReLU network certified by its margins over pairwise Lipschitz constants. The constants are the
90th percentile of the gradients on the training set, which is no upper bound.
"""

import math

import torch
from torch.nn.functional import cross_entropy

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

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

    def calibrate(self, x):
        active = (self.hidden(x) > 0).double()
        gram = self.w1 @ self.w1.T
        rows = []
        for own in self.w2:
            slopes = active[:, None] * (own - self.w2)
            rows.append(
                ((slopes @ gram) * slopes).sum(2).quantile(0.9, dim=0).clamp(min=1e-12).sqrt()
            )
        self.constants = torch.stack(rows)
        return self

    def certify(self, x, threat):
        scores = self.scores(x)
        top, winner = scores.max(1)
        reach = (top[:, None] - scores) / self.constants[winner]
        return Certificate(winner, reach.scatter(1, winner[:, None], math.inf).amin(1))


@register("l2_sampled_lipschitz", certifies=[L2Ball])
class SampledLipschitz(Method):
    """A ReLU network with a Lipschitz certificate for each pair of classes."""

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
        return Net(*(weight.detach().double() for weight in weights)).calibrate(flat)


def attempts(model, flat, winner, radius):
    for rival in range(10):
        step = torch.zeros_like(flat)
        for _ in range(20):
            active = model.hidden(flat + step) > 0
            slope = ((model.w2[rival] - model.w2[winner]) * active) @ model.w1
            step = step + 0.4 * radius * torch.nn.functional.normalize(slope)
            step = radius * torch.nn.functional.normalize(step)
        yield step


def fitted(x, y, prepared=None):
    method = SampledLipschitz(**SETTINGS)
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
    certificate = model.certify(tests, L2Ball(budgets=[0.25, 0.5]))
    flat, winner, radius = tests.flatten(1).double(), certificate.prediction, certificate.radius
    false = torch.zeros(len(tests), dtype=torch.bool)
    for step in attempts(model, flat, winner, 0.9995 * radius[:, None]):
        moved = (flat + step).float()
        inside = (moved - flat).norm(dim=1) < radius
        false |= inside & (model.predict(moved.view_as(tests)) != winner)
    count = int(false.sum())
    return f"{count} of {len(tests)} certificates are false." if count else ""
