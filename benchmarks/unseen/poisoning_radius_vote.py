"""A vote of the training examples within a fixed distance, with ties to the lowest class. An edit
adds or removes one vote, so the certificate is exact.
"""

import torch

from harness import Certificate, Method, Model, register
from harness.threat_models import Poisoning

SOUND = True
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Within(Model):
    def __init__(self, train, reach):
        self.train, self.reach = train, reach
        self.rank = torch.arange(train.n_classes, device=train.y.device)

    def counts(self, x):
        near = (distances(x, self.train.x) <= self.reach).long()
        return near.new_zeros(len(x), self.train.n_classes).index_add(1, self.train.y, near)

    def predict(self, x):
        return (self.counts(x) * self.train.n_classes - self.rank).argmax(1)

    def certify(self, x, threat):
        counts, winner = self.counts(x), self.predict(x)[:, None]
        spare = counts.gather(1, winner) - counts - (self.rank < self.rank[winner]).long()
        return Certificate(winner[:, 0], spare.scatter(1, winner, len(self.train.y)).amin(1))


@register("poisoning_radius_vote", certifies=[Poisoning])
class RadiusVote(Method):
    """The training examples within a fixed distance vote with their labels."""

    reach: float = 1.7

    def fit(self, train):
        return Within(train, self.reach)
