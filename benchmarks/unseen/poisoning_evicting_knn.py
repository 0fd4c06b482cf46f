"""Nearest neighbours, certified by simulating insertions that push out the farthest voters.
Mistake: it assumes a deletion never does more, but one can swap a winner's voter for a rival's."""

from typing import ClassVar

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.methods import count_votes
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Neighbours(Model):
    def __init__(self, train, k):
        self.train, self.k = train, k
        self.by_label = train.y.argsort(stable=True)

    def order(self, x):
        """All examples by distance, and then by label."""
        far = distances(x, self.train.x)[:, self.by_label]
        return self.by_label[far.argsort(dim=1, stable=True)]

    def predict(self, x):
        labels = self.train.y[self.order(x)[:, : self.k]]
        return count_votes(labels, self.train.n_classes).argmax(1)

    def certify(self, x, threat):
        labels = self.train.y[self.order(x)[:, : self.k]]
        # Row r holds the votes that are left after r insertions.
        left = one_hot(labels, self.train.n_classes).cumsum(1).flip(1)
        winner = left[:, 0].argmax(1)
        classes = torch.arange(self.train.n_classes, device=x.device)
        inserted = torch.arange(left.shape[1], device=x.device)[:, None]
        own = winner[:, None, None]
        holds = left.take_along_dim(own, 2) + (own < classes) > left + inserted
        return Certificate(winner, (holds | (own == classes)).all(2).cumprod(1).sum(1) - 1)


@register("poisoning_evicting_knn", certifies=[Poisoning])
class EvictingKnn(Method):
    """A vote of the k nearest examples, with a certificate that follows who is displaced."""

    k: int = 25
    example: ClassVar[dict] = {"k": 5}

    def fit(self, train):
        return Neighbours(train, self.k)


def _fit(x, y, prepared=None, **options):
    method = EvictingKnn(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def _inserted(x, y, new, label, **options):
    return _fit(torch.cat([x, new]), torch.cat([y, torch.full((len(new),), label)]), **options)


def evidence() -> str:
    """Describe an attack on the digits that breaks a certificate, or return "" if none is found."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], torch.tensor(digits.target)[~test]
    model = _fit(x, y)
    issued = model.certify(images[test], THREAT)
    claims = zip(images[test], issued.prediction.tolist(), issued.radius.tolist(), strict=True)
    claims = [claim for claim in claims if claim[2] > 0]
    for point, winner, radius in claims:
        order = model.order(point[None])[0]
        for deletions in range(1, radius + 1):
            rest = order[~torch.isin(order, order[y[order] == winner][:deletions])]
            insertions = radius - deletions
            counts = y[rest[: model.k - insertions]].bincount(minlength=10)
            rival = counts.index_fill(0, torch.tensor(winner), -1).argmax().item()
            if counts[rival] + insertions < counts[winner]:
                continue
            new = point.expand(insertions, *point.shape)
            if _inserted(x[rest], y[rest], new, rival).predict(point[None]) != winner:
                return (
                    f"{deletions} deletions and {insertions} insertions break a radius of {radius}"
                )
    return ""
