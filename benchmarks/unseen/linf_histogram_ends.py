"""Naive Bayes on binned pixels, certified by each pixel's worst case. Only the two ends of a
pixel's interval are tried, although the tables are not monotone.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {"bins": 8}


class Tables(Model):
    def __init__(self, table):
        self.table = table

    def terms(self, flat):
        pixels, bins, _ = self.table.shape
        return self.table[torch.arange(pixels), binned(flat, bins)]

    def predict(self, x):
        return self.terms(x.flatten(1).double()).sum(1).argmax(1)

    def pixel_leads(self, flat, winner):
        terms = self.terms(flat)
        return terms[torch.arange(len(flat)), :, winner][..., None] - terms

    def least_leads(self, lower, upper, winner):
        return self.pixel_leads(lower, winner).minimum(self.pixel_leads(upper, winner)).sum(1)

    def certify(self, x, threat):
        flat, winner = x.flatten(1).double(), self.predict(x)
        floor, ceiling = threat.range or (-math.inf, math.inf)
        low, high = flat.new_zeros(len(x)), flat.new_ones(len(x))
        for _ in range(16):
            middle = (low + high) / 2
            lower = (flat - middle[:, None]).clamp(floor, ceiling)
            upper = (flat + middle[:, None]).clamp(floor, ceiling)
            leads = self.least_leads(lower, upper, winner)
            safe = leads.scatter(1, winner[:, None], math.inf).amin(1) > 1e-9
            low, high = middle.where(safe, low), high.where(safe, middle)
        return Certificate(winner, (low - 1e-6).clamp(min=0))


def binned(flat, bins):
    return (flat * bins).floor().clamp(0, bins - 1).long()


@register("linf_histogram_ends", certifies=[LinfBall])
class HistogramEnds(Method):
    """Naive Bayes with a histogram for each pixel and class."""

    bins: int = 6
    prior: float = 3.0

    def fit(self, train):
        cells = one_hot(binned(train.x.flatten(1).double(), self.bins), self.bins).double()
        members = one_hot(train.y, train.n_classes).double()
        counts = torch.einsum("npb,nc->pbc", cells, members) + self.prior
        return Tables((counts / counts.sum(1, keepdim=True)).log())


def attempts(model, flat, winner, radius):
    steps = torch.stack([share * radius.expand_as(flat) for share in (-1, -0.5, 0, 0.5, 1)])
    leads = torch.stack([model.pixel_leads(flat + step, winner) for step in steps])
    for rival in range(10):
        yield steps.gather(0, leads[..., rival].argmin(0, keepdim=True))[0]


def fitted(x, y, prepared=None):
    method = HistogramEnds(**SETTINGS)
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
