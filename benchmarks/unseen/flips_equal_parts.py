"""SS-DPA with a nearest-neighbour learner on parts of equal size.
Mistake: the last row is padded by wrapping round, so a few examples sit in two parts."""

import math
from typing import ClassVar

import torch

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote, content_hashes, count_votes, vote_margin
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class PartVote(Model):
    def __init__(self, train):
        self.train, self.table = train, train.prepared["table"]

    def voters(self, x):
        best = distances(x, self.train.x)[:, self.table].argmin(1)
        return self.table.gather(0, best)

    def counts(self, x):
        return count_votes(self.train.y[self.voters(x)], self.train.n_classes)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_equal_parts", certifies=[LabelFlips])
class EqualParts(Method):
    """The examples are dealt into parts without their labels, and each part's nearest votes."""

    parts: int = 33
    example: ClassVar[dict] = {"parts": 5}

    def prepare(self, inputs):
        order = content_hashes(inputs.x, inputs.seed).argsort(stable=True)
        size = math.ceil(len(order) / self.parts)
        slots = torch.arange(size * self.parts, device=order.device) % len(order)
        return {"table": order[slots].view(size, self.parts)}

    def fit(self, train):
        return PartVote(train)


def _fit(x, y, prepared=None, **options):
    method = EqualParts(**SETTINGS)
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
    for point, winner, radius in claims:
        rival = vote_margin(model.counts(point[None]))[1].item()
        votes = model.voters(point[None])[0].bincount(minlength=len(y)) * (y == winner)
        flipped = y.clone()
        flipped[votes.topk(radius).indices] = rival
        if votes.max() > 1 and _fit(x, flipped).predict(point[None]) != winner:
            return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
