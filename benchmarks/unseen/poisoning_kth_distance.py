"""Predicts the class whose k-th nearest example is closest.
Mistake: it certifies the worse of only inserting and only deleting, but a mixture can need less."""

from typing import ClassVar

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class KthDistance(Model):
    def __init__(self, train, k):
        self.train, self.k = train, k

    def table(self, x):
        """The distances to each class's 2k nearest examples, padded with infinity."""
        far = distances(x, self.train.x)
        padding = far.new_full((len(x), 2 * self.k), torch.inf)
        rows = [
            torch.cat([far[:, self.train.y == c], padding], 1).topk(2 * self.k, largest=False)[0]
            for c in range(self.train.n_classes)
        ]
        return torch.stack(rows, 1)

    def predict(self, x):
        return self.table(x)[:, :, self.k - 1].argmin(1)

    def certify(self, x, threat):
        table, k = self.table(x), self.k
        winner = table[:, :, k - 1].argmin(1)
        own = table.take_along_dim(winner[:, None, None], 1)[:, 0]
        is_winner = one_hot(winner, self.train.n_classes).bool()[:, :, None]
        rivals = table.masked_fill(is_winner, torch.inf).amin(1)
        insertions = (rivals[:, : k - 1] > own[:, k - 1, None]).sum(1)
        deletions = (own[:, k:] < rivals[:, k - 1, None]).sum(1)
        return Certificate(winner, torch.minimum(insertions, deletions))


@register("poisoning_kth_distance", certifies=[Poisoning])
class KthDistanceRule(Method):
    """The class that first gathers k examples in a growing ball round the input wins."""

    k: int = 12
    example: ClassVar[dict] = {"k": 2}

    def fit(self, train):
        return KthDistance(train, self.k)


def _fit(x, y, prepared=None, **options):
    method = KthDistanceRule(**SETTINGS)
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
        table, k = model.table(point[None])[0], model.k
        order = distances(point[None], x)[0].argsort()
        for deletions in range(1, radius):
            insertions = radius - deletions
            pulled = table[:, k - 1 - insertions].index_fill(0, torch.tensor(winner), torch.inf)
            if pulled.min() < table[winner, k - 1 + deletions]:
                rest = order[~torch.isin(order, order[y[order] == winner][:deletions])]
                new = point.expand(insertions, *point.shape)
                after = _inserted(x[rest], y[rest], new, pulled.argmin().item())
                if after.predict(point[None]) != winner:
                    return (
                        f"{deletions} deletions and {insertions} insertions break a radius of "
                        f"{radius}"
                    )
    return ""
