"""A vote of the training examples within a fixed distance, with ties to the class that is
commonest in training. The certificate takes that order as fixed, although edits change it.
"""

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Within(Model):
    def __init__(self, train, reach):
        self.train, self.reach = train, reach
        sizes = train.y.bincount(minlength=train.n_classes)
        self.rank = sizes.argsort(descending=True, stable=True).argsort()

    def counts(self, x):
        near = (distances(x, self.train.x) <= self.reach).long()
        return near.new_zeros(len(x), self.train.n_classes).index_add(1, self.train.y, near)

    def predict(self, x):
        return (self.counts(x) * self.train.n_classes - self.rank).argmax(1)

    def certify(self, x, threat):
        counts, winner = self.counts(x), self.predict(x)[:, None]
        spare = counts.gather(1, winner) - counts - (self.rank < self.rank[winner]).long()
        return Certificate(winner[:, 0], spare.scatter(1, winner, len(self.train.y)).amin(1))


@register("poisoning_prior_ties", certifies=[Poisoning])
class PriorTies(Method):
    """The training examples within a fixed distance vote with their labels."""

    reach: float = 1.7

    def fit(self, train):
        return Within(train, self.reach)


def attempts(model, x, y, point, winner, radius):
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    yield [], point.expand(radius, -1, -1, -1), rival


def fitted(x, y, prepared=None):
    method = PriorTies(**SETTINGS)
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
    certificate = model.certify(tests, Poisoning(budgets=[0, 5]))
    torch.manual_seed(0)
    for i in certificate.radius.argsort(stable=True).tolist():
        point, winner = tests[i : i + 1], int(certificate.prediction[i])
        radius = int(certificate.radius[i])
        for deleted, added, label in attempts(model, x, y, point, winner, radius) if radius else ():
            kept = torch.ones(len(x), dtype=torch.bool)
            kept[deleted] = False
            labels = torch.cat([y[kept], torch.full((len(added),), label)])
            answer = int(fitted(torch.cat([x[kept], added]), labels).predict(point))
            if answer != winner and (~kept).sum() + len(added) <= radius:
                return f"Test example {i} changes class within its radius of {radius} edits."
    return ""
