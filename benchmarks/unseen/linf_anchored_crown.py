"""CROWN on a network with one hidden layer, solved for the radius in closed form. The mistake:
the ReLU relaxations are made once, for a reference radius, and are then used beyond it.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


class Relaxed(Model):
    def __init__(self, weights, reference):
        self.w1, self.b1, self.w2, self.b2 = weights
        self.reference = reference

    def scores(self, x):
        return (x.flatten(1).double() @ self.w1.T + self.b1).relu() @ self.w2.T + self.b2

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        top = self.predict(x)
        centre = (x.flatten(1).double() @ self.w1.T + self.b1)[:, None]
        spread = self.reference * self.w1.abs().sum(1)
        low, high = (centre - spread).clamp(max=0), (centre + spread).clamp(min=0)
        chord = high / (high - low).clamp(min=1e-12)
        rows = self.w2[top, None] - self.w2
        slopes = rows * torch.where(rows < 0, chord, (high > -low).double())
        lead = (slopes * centre - rows.clamp(max=0) * chord * low).sum(2)
        lead = lead + self.b2[top, None] - self.b2
        radius = lead / (slopes @ self.w1).abs().sum(2).clamp(min=1e-12)
        radius = radius.scatter(1, top[:, None], 1.0).amin(1)
        return Certificate(top, (radius - 1e-6).clamp(min=0))


@register("linf_anchored_crown", certifies=[LinfBall])
class AnchoredCrown(Method):
    """A ReLU network, certified by one pass of linear bounds."""

    hidden: int = 24
    steps: int = 300
    reference: float = 0.03
    """The radius at which the neurons' bounds are computed."""

    def fit(self, train):
        x = train.x.flatten(1).double()
        first = torch.nn.Linear(x.shape[1], self.hidden).to(x)
        last = torch.nn.Linear(self.hidden, train.n_classes).to(x)
        weights = [first.weight, first.bias, last.weight, last.bias]
        optimiser = torch.optim.Adam(weights, lr=0.02, weight_decay=1e-3)
        for rows in torch.randint(len(x), (self.steps, 128)):
            optimiser.zero_grad()
            F.cross_entropy(last(first(x[rows]).relu()), train.y[rows]).backward()
            optimiser.step()
        return Relaxed([weight.detach() for weight in weights], self.reference)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = AnchoredCrown(**SETTINGS)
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
