"""A vote of nearest-mean classifiers on disjoint parts, chosen by position. A flip changes one
part, and so at most one vote.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Method, Model, register
from harness.methods import certify_vote
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Means(Model):
    def __init__(self, means, present):
        self.means, self.present = means, present

    def counts(self, x):
        gaps = distances(x, self.means).view(len(x), *self.present.shape)
        votes = gaps.masked_fill(~self.present, math.inf).argmin(2)
        return one_hot(votes, self.present.shape[1]).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        return certify_vote(self.counts(x))


@register("flips_part_means", certifies=[LabelFlips])
class PartMeans(Method):
    """Disjoint parts of the training set each vote for their nearest class mean."""

    parts: int = 31

    def fit(self, train):
        flat, parts = train.x.flatten(1).double(), min(self.parts, len(train.x))
        cell = torch.arange(len(flat), device=flat.device) % parts * train.n_classes + train.y
        sizes = cell.bincount(minlength=parts * train.n_classes)
        sums = flat.new_zeros(len(sizes), flat.shape[1]).index_add(0, cell, flat)
        return Means(sums / sizes.clamp(min=1)[:, None], sizes.view(parts, -1) > 0)
