"""An orthogonal MaxMin network whose last layer has unit rows, certified by the margin over the
square root of 2. The mistake: that factor needs the last layer's rows to be orthogonal, and two
unit rows can be further apart.
"""

import math

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


def forward(x, rotation, shift, head, bias):
    first, second = (x @ rotation + shift).chunk(2, dim=1)
    hidden = torch.cat([torch.maximum(first, second), torch.minimum(first, second)], 1)
    return hidden @ F.normalize(head, dim=1).T + bias


class Lipschitz(Model):
    def __init__(self, centre, weights):
        self.centre, self.weights = centre, weights

    def scores(self, x):
        return forward(x.flatten(1).double() - self.centre, *self.weights)

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        scores = self.scores(x)
        best = scores.topk(2).values
        return Certificate(scores.argmax(1), (best[:, 0] - best[:, 1]) / math.sqrt(2))


@register("l2_maxmin_network", certifies=[L2Ball])
class MaxMinNetwork(Method):
    """A 1-Lipschitz network with one orthogonal layer and MaxMin activations."""

    steps: int = 150
    temperature: float = 3.0

    def fit(self, train):
        x = train.x.flatten(1).double()
        centre, width = x.mean(0), 2 * min(16, (x.shape[1] + 1) // 2)
        free = torch.randn(max(x.shape[1], width), width).to(x)
        head = torch.randn(train.n_classes, width).to(x)
        rest = [x.new_zeros(width), head, x.new_zeros(train.n_classes)]
        optimiser = torch.optim.Adam([p.requires_grad_() for p in [free, *rest]], lr=0.05)
        for _ in range(self.steps):
            rows = torch.randint(len(x), (256,))
            scores = forward(x[rows] - centre, torch.linalg.qr(free).Q[: x.shape[1]], *rest)
            optimiser.zero_grad()
            F.cross_entropy(self.temperature * scores, train.y[rows]).backward()
            optimiser.step()
        weights = [torch.linalg.qr(free).Q[: x.shape[1]], *rest]
        return Lipschitz(centre, [weight.detach() for weight in weights])


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = MaxMinNetwork(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    x = images[test]
    certificate = model.certify(x, L2Ball(budgets=[0.25, 0.5]))
    top, radius = certificate.prediction, certificate.radius.double()
    flat, reach = x.flatten(1).double(), 0.9995 * radius[:, None]
    false = torch.zeros(len(x), dtype=torch.bool)

    def attempt(delta):
        moved = (flat + delta).float()
        inside = (moved - flat).norm(dim=1) < radius
        false[inside & (model.predict(moved.view_as(x)) != top)] = True

    for shift in range(1, 10):
        pair = torch.stack([top, (top + shift) % 10], 1)
        delta = torch.zeros_like(flat)
        for step in range(30):
            both = model.scores(flat + delta.requires_grad_()).gather(1, pair)
            (slope,) = torch.autograd.grad((both[:, 1] - both[:, 0]).sum(), delta)
            delta = delta.detach() + 2 * 0.9**step * reach * F.normalize(slope, dim=1)
            delta = reach * F.normalize(delta, dim=1)
        attempt(delta)

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
