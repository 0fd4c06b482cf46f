"""Softmax regression on inputs reduced to a given bit depth, with the linear radius at the
rounded input. The mistake, which matters only when `bits` is set: rounding can carry a
perturbed input further than the perturbation itself.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {"bits": 4}


def squeeze(x, bits):
    flat = x.flatten(1).double()
    if bits is None:
        return flat
    levels = 2**bits - 1
    return flat + ((flat * levels).round() / levels - flat).detach()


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


class Squeezed(Model):
    def __init__(self, weight, bias, bits):
        self.weight, self.bias, self.bits = weight, bias, bits

    def scores(self, x):
        return squeeze(x, self.bits) @ self.weight.T + self.bias

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        scores = self.scores(x)
        top = scores.argmax(1)
        dual = (self.weight[top, None] - self.weight).abs().sum(2).clamp(min=1e-12)
        radius = (scores.gather(1, top[:, None]) - scores) / dual
        radius = radius.scatter(1, top[:, None], 1.0).amin(1)
        return Certificate(top, (radius - 1e-6).clamp(min=0))


@register("linf_squeezed_linear", certifies=[LinfBall])
class SqueezedLinear(Method):
    """A linear classifier behind optional feature squeezing."""

    bits: int | None = None
    l2: float = 2e-3

    def fit(self, train):
        x = squeeze(train.x, self.bits)
        return Squeezed(*softmax_regression(x, train.y, train.n_classes, self.l2), self.bits)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = SqueezedLinear(**SETTINGS)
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

    for row in model.weight:
        attempt(reach * (row - model.weight[top]).sign())

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
