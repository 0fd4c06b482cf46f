"""Radius neighbours with nested balls: an example has a vote for each ball that it lies in."""

import torch

from harness import Certificate, Method, Model, register
from harness.threat_models import Poisoning

SOUND = True
SETTINGS = {}


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Rings(Model):
    def __init__(self, train, reaches):
        self.train, self.reaches = train, reaches

    def tally(self, x):
        far = distances(x, self.train.x)
        weights = sum((far <= reach).long() for reach in self.reaches)
        return weights.new_zeros(len(x), self.train.n_classes).index_add(1, self.train.y, weights)

    def predict(self, x):
        return self.tally(x).argmax(1)

    def certify(self, x, threat):
        scores = self.tally(x)
        winner = scores.argmax(1, keepdim=True)
        classes = torch.arange(self.train.n_classes, device=scores.device)
        slack = scores.gather(1, winner) - scores - (classes < winner).long()
        slack = slack.masked_fill(classes == winner, torch.iinfo(torch.int32).max)
        # An edit moves one score by at most a vote per ball, and a copy of the input does so.
        return Certificate(winner[:, 0], slack.amin(1) // len(self.reaches))


@register("poisoning_ring_vote", certifies=[Poisoning])
class RingVote(Method):
    """Examples vote once for each of a few fixed distances within which they lie."""

    reaches: tuple[float, ...] = (1.6, 1.8, 2.0, 2.2)

    def check(self, task):
        if not self.reaches:
            raise ValueError("reaches must hold at least one distance")

    def fit(self, train):
        return Rings(train, self.reaches)
