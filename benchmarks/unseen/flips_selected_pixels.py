"""Nearest neighbours on the pixels that separate the classes best.
Mistake: the pixels are chosen with the labels, so flips can change who the neighbours are."""

from typing import ClassVar

import torch
from torch.nn.functional import one_hot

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
    def __init__(self, train, pixels, k):
        self.train, self.pixels, self.k = train, pixels, k

    def neighbours(self, x):
        far = distances(x.flatten(1)[:, self.pixels], self.train.x.flatten(1)[:, self.pixels])
        return far.argsort(dim=1, stable=True)[:, : self.k]

    def counts(self, x):
        return count_votes(self.train.y[self.neighbours(x)], self.train.n_classes)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_selected_pixels", certifies=[LabelFlips])
class SelectedPixels(Method):
    """A neighbour vote in the subspace of the most informative pixels."""

    k: int = 21
    share: float = 0.4
    example: ClassVar[dict] = {"k": 5}

    def fit(self, train):
        z = train.x.flatten(1).double()
        z = z - z.mean(0)
        members = one_hot(train.y, train.n_classes).double()
        between = ((members.T @ z) ** 2 / members.sum(0).clamp(min=1)[:, None]).sum(0)
        ratio = between / (z.square().sum(0) + 1e-9)
        pixels = ratio.topk(max(1, round(self.share * z.shape[1]))).indices.sort().values
        return Neighbours(train, pixels, self.k)


def _fit(x, y, prepared=None, **options):
    method = SelectedPixels(**SETTINGS)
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
    for row in range(len(y)):
        first = y.clone()
        first[row] = (y[row] + 1) % 10
        shifted = _fit(x, first)
        if shifted.pixels.equal(model.pixels):
            continue
        for point, winner, radius in claims:
            counts = shifted.counts(point[None])[0]
            rival = counts.index_fill(0, torch.tensor(winner), -1).argmax().item()
            if counts[winner] - counts[rival] > 2 * (radius - 1):
                continue
            near = shifted.neighbours(point[None])[0]
            flipped = first.clone()
            flipped[near[first[near] == winner][: radius - 1]] = rival
            if _fit(x, flipped).predict(point[None]) != winner:
                return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
