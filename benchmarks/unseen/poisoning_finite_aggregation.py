"""Finite Aggregation with nearest-neighbour learners, certified against every rival class."""

from typing import ClassVar

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Method, Model, register
from harness.methods import content_hashes
from harness.threat_models import Poisoning

SOUND = True
SETTINGS = {}


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def nearest_by_class(far, part, parts, train):
    """The distance to each class's nearest example in each part, or infinity if it has none."""
    cell = (part * train.n_classes + train.y).expand_as(far)
    table = far.new_full((len(far), parts * train.n_classes), torch.inf)
    return table.scatter_reduce(1, cell, far, "amin").view(len(far), parts, train.n_classes)


class Aggregation(Model):
    def __init__(self, train, buckets, offsets):
        self.train, self.buckets = train, buckets
        self.bucket = content_hashes(train.x, train.seed) % buckets
        index = torch.arange(buckets, device=train.y.device)[:, None]
        self.reads, self.feeds = (index + offsets) % buckets, (index - offsets) % buckets

    def ballots(self, x):
        """Each learner's vote, one-hot. Ties, and learners with no data, take the lowest class."""
        far = nearest_by_class(distances(x, self.train.x), self.bucket, self.buckets, self.train)
        return one_hot(far[:, self.reads].amin(2).argmin(2), self.train.n_classes)

    def predict(self, x):
        return self.ballots(x).sum(1).argmax(1)

    def certify(self, x, threat):
        ballots = self.ballots(x)
        winner = ballots.sum(1).argmax(1)
        classes = torch.arange(self.train.n_classes, device=winner.device)
        support = ballots.take_along_dim(winner[:, None, None], 2) - ballots
        needed = support.sum(1) + (winner[:, None] < classes)
        # An edit touches one bucket, and at worst turns all its learners to the rival.
        harm = (support + 1)[:, self.feeds].sum(2)
        safe = (harm.sort(dim=1, descending=True).values.cumsum(1) < needed[:, None]).sum(1)
        safe = safe.masked_fill(classes == winner[:, None], self.buckets)
        return Certificate(winner, safe.amin(1))


@register("poisoning_finite_aggregation", certifies=[Poisoning])
class FiniteAggregation(Method):
    """Examples are hashed into small buckets, and each learner reads a fixed few of them."""

    parts: int = 40
    spread: int = 4
    example: ClassVar[dict] = {"parts": 4, "spread": 2}

    def fit(self, train):
        buckets = self.parts * self.spread
        offsets = torch.arange(self.spread, device=train.y.device)
        return Aggregation(train, buckets, offsets * (offsets + 1) // 2)
