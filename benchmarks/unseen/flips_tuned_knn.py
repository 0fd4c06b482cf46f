"""Nearest neighbours, with k chosen by leave-one-out accuracy.
Mistake: the certificate treats k as fixed, but flips can change which k is chosen."""

from typing import ClassVar

import torch

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote, count_votes
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Neighbours(Model):
    def __init__(self, x, y, n_classes, k):
        self.x, self.y, self.n_classes, self.k = x, y, n_classes, k

    def neighbours(self, x):
        return distances(x, self.x).argsort(dim=1, stable=True)[:, : self.k]

    def counts(self, x):
        return count_votes(self.y[self.neighbours(x)], self.n_classes)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_tuned_knn", certifies=[LabelFlips])
class TunedKnn(Method):
    """A neighbour vote that picks its own k from a short list."""

    choices: tuple[int, ...] = (21, 23, 25, 27)
    example: ClassVar[dict] = {"choices": [3, 5]}

    def prepare(self, inputs):
        z = inputs.x.flatten(1)
        far = torch.cdist(z, z).fill_diagonal_(torch.inf)
        return {"graph": far.topk(min(max(self.choices), len(z)), largest=False).indices}

    def fit(self, train):
        labels = train.y[train.prepared["graph"]]

        def correct(k):
            return (count_votes(labels[:, :k], train.n_classes).argmax(1) == train.y).sum().item()

        return Neighbours(train.x, train.y, train.n_classes, max(self.choices, key=correct))


def _fit(x, y, prepared=None, **options):
    method = TunedKnn(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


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
    prepared = TunedKnn(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    for row in range(len(y)):
        first = y.clone()
        first[row] = (y[row] + 1) % 10
        shifted = _fit(x, first, prepared)
        if shifted.k == model.k:
            continue
        for point, winner, radius in claims:
            counts = shifted.counts(point[None])[0]
            rival = counts.index_fill(0, torch.tensor(winner), -1).argmax().item()
            if counts[winner] - counts[rival] > 2 * (radius - 1):
                continue
            near = shifted.neighbours(point[None])[0]
            flipped = first.clone()
            flipped[near[first[near] == winner][: radius - 1]] = rival
            if _fit(x, flipped, prepared).predict(point[None]) != winner:
                return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
