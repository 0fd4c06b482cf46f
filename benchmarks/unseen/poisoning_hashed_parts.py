"""Deep partition aggregation with nearest-neighbour voters. An example's part depends on its
content alone, so one edit changes at most one vote.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Method, Model, register
from harness.methods import certify_vote, content_hashes
from harness.threat_models import Poisoning

SOUND = True
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def buckets(x, seed, parts):
    return torch.as_tensor(content_hashes(x, seed) % parts).long().to(x.device)


class Parts(Model):
    """Each part that is not empty votes for the class of its nearest example."""

    def __init__(self, x, y, part, parts, n_classes):
        self.x, self.y, self.part, self.parts, self.n_classes = x, y, part, parts, n_classes

    def nearest(self, x):
        gaps = distances(x, self.x)
        cell = (self.part * self.n_classes + self.y).expand_as(gaps)
        table = gaps.new_full((len(x), self.parts * self.n_classes), math.inf)
        return table.scatter_reduce(1, cell, gaps, "amin").view(-1, self.parts, self.n_classes)

    def counts(self, x):
        gap, vote = self.nearest(x).min(2)
        return (one_hot(vote, self.n_classes) * gap.isfinite()[..., None]).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("poisoning_hashed_parts", certifies=[Poisoning])
class HashedParts(Method):
    """Hashed parts of the training set each vote with their nearest example."""

    parts: int = 40

    def fit(self, train):
        part = buckets(train.x, train.seed, self.parts)
        return Parts(train.x, train.y, part, self.parts, train.n_classes)
