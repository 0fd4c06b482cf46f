"""A k-nearest-neighbour vote, certified by simulating insertions, each of which evicts the
farthest neighbour. It assumes that deletions are never worse, but they can remove the winner's
nearer votes and let rivals in.
"""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Neighbours(Model):
    def __init__(self, x, y, n_classes, k):
        self.x, self.y, self.n_classes, self.k = x, y, n_classes, min(k, len(x))

    def ranking(self, x):
        return distances(x, self.x).argsort(dim=1, stable=True)

    def counts(self, x):
        return one_hot(self.y[self.ranking(x)[:, : self.k]], self.n_classes).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        votes = one_hot(self.y[self.ranking(x)[:, : self.k]], self.n_classes)
        left = votes.cumsum(1).flip(1)
        winner = left[:, 0].argmax(1)
        own = one_hot(winner, self.n_classes)[:, None]
        inserted = torch.arange(self.k, device=x.device)[:, None]
        lower = torch.arange(self.n_classes, device=x.device) < winner[:, None, None]
        holds = (left * own).sum(2, keepdim=True) >= left + inserted + lower.long()
        return Certificate(winner, (holds | own.bool()).all(2).long().cumprod(1).sum(1) - 1)


@register("poisoning_evicted_neighbours", certifies=[Poisoning])
class EvictedNeighbours(Method):
    """The k nearest training examples vote with their labels."""

    k: int = 15

    def fit(self, train):
        return Neighbours(train.x, train.y, train.n_classes, self.k)


def attempts(model, x, y, point, winner, radius):
    counts = model.counts(point)[0]
    counts[winner] = -1
    rival = int(counts.argmax())
    order = model.ranking(point)[0]
    for deletions in range(1, radius + 1):
        added = point.expand(radius - deletions, -1, -1, -1)
        yield order[y[order] == winner][:deletions], added, rival


def fitted(x, y, prepared=None):
    method = EvictedNeighbours(**SETTINGS)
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
