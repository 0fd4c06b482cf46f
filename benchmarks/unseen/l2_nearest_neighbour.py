"""The nearest training example decides. The radius is the distance within which one of a few
nearby examples of the predicted class stays closer than every example of another class.
"""

import math

import torch

from harness import Certificate, Method, Model, register
from harness.threat_models import L2Ball

SOUND = True
SETTINGS = {}


def distances(a, b):
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Neighbours(Model):
    def __init__(self, points, labels, anchors):
        self.points, self.labels, self.anchors = points, labels, anchors

    def predict(self, x):
        return self.labels[distances(x.flatten(1).double(), self.points).argmin(1)]

    def certify(self, x, threat):
        flat = x.flatten(1).double()
        away = distances(flat, self.points)
        top = self.labels[away.argmin(1)]
        own = self.labels == top[:, None]
        count = min(self.anchors, len(self.points))
        near, index = away.masked_fill(~own, math.inf).topk(count, largest=False)
        radius = torch.zeros_like(near[:, 0])
        for distance, anchor in zip(near.T, index.T, strict=True):
            lead = away.square() * (1 - 1e-12) - distance[:, None].square()
            apart = distances(self.points[anchor], self.points).clamp(min=1e-12)
            bisectors = (lead / (2 * apart)).masked_fill(own, math.inf).amin(1)
            radius = radius.maximum(bisectors)
        slack = 1e-6 * (1 + flat.norm(dim=1))
        return Certificate(top, (radius - slack).clamp(0, 1e3))


@register("l2_nearest_neighbour", certifies=[L2Ball])
class NearestNeighbour(Method):
    """One nearest neighbour, certified by the bisectors between training examples."""

    anchors: int = 5
    """How many examples of the predicted class are tried as the one that stays closest."""

    def fit(self, train):
        return Neighbours(train.x.flatten(1).double(), train.y.clone(), self.anchors)
