"""A vote in which nearer training examples have larger whole-number weights. The certificate is
exact, and uses only integer arithmetic.
"""

import torch

from harness import Certificate, Method, Model, register
from harness.threat_models import Flips, LabelFlips

SOUND = True
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Window(Model):
    def __init__(self, train, width):
        self.train, self.width = train, width

    def weights(self, x):
        return (100 * (1 - distances(x, self.train.x) / self.width)).clamp(min=0).ceil().long()

    def totals(self, weights):
        empty = weights.new_zeros(len(weights), self.train.n_classes)
        return empty.index_add(1, self.train.y, weights)

    def predict(self, x):
        return self.totals(self.weights(x)).argmax(1)

    def certify(self, x, threat):
        weights, y = self.weights(x), self.train.y
        totals = self.totals(weights)
        top, winner = totals.max(1)
        radius = torch.full_like(winner, len(y))
        for rival in range(self.train.n_classes):
            harm = weights * ((y == winner[:, None]).long() + (y != rival).long())
            spare = top - totals[:, rival] - (rival < winner).long()
            safe = (harm.sort(dim=1, descending=True).values.cumsum(1) <= spare[:, None]).sum(1)
            radius = torch.where(winner == rival, radius, radius.minimum(safe))
        return Certificate(winner, radius)

    def attack(self, x, threat):
        weights, y = self.weights(x[None])[0], self.train.y
        winner = int(self.predict(x[None]))
        for rival in range(self.train.n_classes):
            index = (y != rival).nonzero()[:, 0]
            if rival != winner and len(index):
                harm = weights[index] * (1 + (y[index] == winner).long())
                index = index[harm.argsort(descending=True, stable=True)]
                yield Flips(index, torch.full_like(index, rival))


@register("flips_window_vote", certifies=[LabelFlips])
class WindowVote(Method):
    """A vote weighted by a triangular window."""

    width: float = 2.0

    def fit(self, train):
        return Window(train, self.width)
