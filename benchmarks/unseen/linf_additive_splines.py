"""An additive model with a piecewise linear curve for each pixel, certified pixel by pixel. The
mistake: each curve is only evaluated at the centre and the two ends of its interval, and a knot
between them can be lower.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


def hats(x, knots):
    grid = torch.arange(knots).to(x)
    return (1 - (x.clamp(0, 1)[..., None] * (knots - 1) - grid).abs()).clamp(min=0)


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


class Curves(Model):
    def __init__(self, table, bias):
        self.table, self.bias = table, bias

    def terms(self, flat):
        return torch.einsum("ndk,cdk->ncd", hats(flat, self.table.shape[2]), self.table)

    def scores(self, x):
        return self.terms(x.flatten(1).double()).sum(2) + self.bias

    def predict(self, x):
        return self.scores(x).argmax(1)

    def leads(self, flat, top):
        terms = self.terms(flat)
        return terms[torch.arange(len(flat)), top, None] - terms

    def certify(self, x, threat):
        top, flat = self.predict(x), x.flatten(1).double()
        low, high = flat.new_zeros(len(x), 1), flat.new_ones(len(x), 1)
        here = self.leads(flat, top)
        for _ in range(16):
            middle = (low + high) / 2
            ends = self.leads(flat - middle, top).minimum(self.leads(flat + middle, top))
            lead = ends.minimum(here).sum(2) + self.bias[top, None] - self.bias
            holds = (lead.scatter(1, top[:, None], 1.0) > 1e-9).all(1, keepdim=True)
            low, high = torch.where(holds, middle, low), torch.where(holds, high, middle)
        return Certificate(top, (low[:, 0] - 1e-6).clamp(min=0))


@register("linf_additive_splines", certifies=[LinfBall])
class AdditiveSplines(Method):
    """Softmax regression on a linear spline basis of each pixel."""

    knots: int = 6
    l2: float = 1e-3

    def fit(self, train):
        basis = hats(train.x.flatten(1).double(), self.knots).flatten(1)
        weight, bias = softmax_regression(basis, train.y, train.n_classes, self.l2)
        return Curves(weight.view(train.n_classes, -1, self.knots), bias)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = AdditiveSplines(**SETTINGS)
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

    knots = torch.linspace(0, 1, method.knots).double()
    choices = torch.stack([(knot - flat).clamp(-reach, reach) for knot in knots], 2)
    leads = torch.stack([model.leads(flat + choice, top) for choice in choices.unbind(2)], 3)
    for lead in leads.unbind(1):
        attempt(choices.gather(2, lead.argmin(2, keepdim=True))[..., 0])

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
