"""Nearest neighbours, after each label is replaced by the majority of its own neighbourhood.
Mistake: one flip is counted as one vote, though it can change several cleaned labels."""

from typing import ClassVar

import torch

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote, count_votes, vote_margin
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


@register("flips_cleaned_knn", certifies=[LabelFlips])
class CleanedKnn(Method):
    """A neighbour vote on labels that were first denoised by a local majority."""

    k: int = 21
    clean: int = 5
    example: ClassVar[dict] = {"k": 5, "clean": 3}

    def prepare(self, inputs):
        z = inputs.x.flatten(1)
        return {"graph": torch.cdist(z, z).topk(min(self.clean, len(z)), largest=False).indices}

    def fit(self, train):
        cleaned = count_votes(train.y[train.prepared["graph"]], train.n_classes).argmax(1)
        return Neighbours(train.x, cleaned, train.n_classes, self.k)


def _fit(x, y, prepared=None, **options):
    method = CleanedKnn(**SETTINGS)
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
    prepared = CleanedKnn(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    for point, winner, radius in claims:
        rival = vote_margin(model.counts(point[None]))[1].item()
        sources = prepared["graph"][model.neighbours(point[None])[0]]
        flipped = y.clone()
        flipped[sources.flatten().bincount(minlength=len(y)).topk(radius).indices] = rival
        if _fit(x, flipped, prepared).predict(point[None]) != winner:
            return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
