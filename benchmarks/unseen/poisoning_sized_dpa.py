"""DPA with nearest-neighbour learners, and as many parts as give each about 30 examples.
Mistake: the number of parts depends on the size of the training set, which edits change."""

from typing import ClassVar

import torch

from harness import Data, Inputs, Method, Model, register
from harness.methods import certify_vote, content_hashes, count_votes
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def nearest_by_class(far, part, parts, train):
    """The distance to each class's nearest example in each part, or infinity if it has none."""
    cell = (part * train.n_classes + train.y).expand_as(far)
    table = far.new_full((len(far), parts * train.n_classes), torch.inf)
    return table.scatter_reduce(1, cell, far, "amin").view(len(far), parts, train.n_classes)


class PartVote(Model):
    def __init__(self, train, parts):
        self.train, self.parts = train, parts
        self.part = content_hashes(train.x, train.seed) % parts

    def votes(self, x):
        far = distances(x, self.train.x)
        return nearest_by_class(far, self.part, self.parts, self.train).argmin(2)

    def predict(self, x):
        return count_votes(self.votes(x), self.train.n_classes).argmax(1)

    def certify(self, x, threat):
        return certify_vote(count_votes(self.votes(x), self.train.n_classes))


@register("poisoning_sized_dpa", certifies=[Poisoning])
class SizedDpa(Method):
    """Hashed parts of a given mean size vote with their nearest example."""

    part_size: int = 30
    example: ClassVar[dict] = {"part_size": 8}

    def fit(self, train):
        return PartVote(train, max(1, round(len(train.y) / self.part_size)))


def _fit(x, y, prepared=None, **options):
    method = SizedDpa(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def _inserted(x, y, new, label, **options):
    return _fit(torch.cat([x, new]), torch.cat([y, torch.full((len(new),), label)]), **options)


def _copies(point, buckets, targets):
    """A near copy of the point that hashes into each of the target buckets."""
    noise = torch.randn(15 * buckets, *point.shape, generator=torch.Generator().manual_seed(0))
    pool = (point + 1e-3 * noise).clamp(0, 1)
    return pool[(content_hashes(pool, 0) % buckets == targets[:, None]).long().argmax(1)]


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
        # Any insertions show what the parts will be for a training set of that size.
        grown = _inserted(x, y, x[:radius], 0)
        if grown.parts == model.parts:
            continue
        votes = grown.votes(point[None])
        rival = count_votes(votes, 10)[0].index_fill(0, torch.tensor(winner), -1).argmax().item()
        targets = (votes[0] != winner).long().argsort(stable=True)[:radius]
        new = _copies(point, grown.parts, targets)
        if _inserted(x, y, new, rival).predict(point[None]) != winner:
            return f"{len(new)} insertions break a radius of {radius}"
    return ""
