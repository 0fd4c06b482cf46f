"""The nearest of a few k-means prototypes per class. The radius is the largest within which each
rival prototype stays behind some prototype of the predicted class.
"""

import math

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Method, Model, register
from harness.threat_models import L2Ball

SOUND = True
SETTINGS = {}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def prototypes(flat, y, per_class):
    """A few rounds of k-means within each class that has examples."""
    centres, labels = [], []
    for label in y.unique():
        own = flat[y == label]
        means = own[torch.randperm(len(own))[:per_class]]
        for _ in range(8):
            members = one_hot(distances(own, means).argmin(1), len(means)).T.double()
            sizes = members.sum(1, keepdim=True)
            means = torch.where(sizes > 0, members @ own / sizes.clamp(min=1), means)
        centres.append(means)
        labels.append(label.expand(len(means)))
    return torch.cat(centres), torch.cat(labels)


class Nearest(Model):
    def __init__(self, centres, labels):
        self.centres, self.labels = centres, labels

    def predict(self, x):
        return self.labels[distances(x, self.centres).argmin(1)]

    def certify(self, x, threat):
        winner, squares = self.predict(x), distances(x, self.centres) ** 2
        apart = distances(self.centres, self.centres).clamp(min=1e-6)
        own = self.labels == winner[:, None]
        reach = (squares[:, None] - squares[:, :, None]) / (2 * apart)
        reach = reach.masked_fill(~own[:, :, None], -math.inf).amax(1)
        radius = reach.masked_fill(own, 1e6).amin(1)
        return Certificate(winner, (radius * (1 - 1e-6) - 1e-6).clamp(min=0))


@register("l2_class_prototypes", certifies=[L2Ball])
class ClassPrototypes(Method):
    """Predict the class of the nearest prototype."""

    per_class: int = 5

    def fit(self, train):
        return Nearest(*prototypes(train.x.flatten(1).double(), train.y, self.per_class))
