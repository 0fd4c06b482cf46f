"""Ridge regression on Gaussian similarities to landmarks, with an exact certificate.
Each example's influence is rounded to an integer, so scores and ties are exact."""

from typing import ClassVar

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Method, Model, register
from harness.methods import content_hashes
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def similarities(x, landmarks, width):
    return torch.exp(-((distances(x, landmarks) / width) ** 2))


class Smoother(Model):
    def __init__(self, train, width):
        self.train, self.width = train, width
        self.targets = one_hot(train.y, train.n_classes)

    def weights(self, point):
        """Influences, which use no labels and no other row of the batch."""
        z = similarities(point[None], self.train.prepared["landmarks"], self.width)[0]
        return ((self.train.prepared["map"] * z).sum(1) * 2**24).round().long()[:, None]

    def predict(self, x):
        return torch.stack([(self.weights(point) * self.targets).sum(0).argmax() for point in x])

    def certify(self, x, threat):
        classes = torch.arange(self.train.n_classes, device=x.device)
        prediction, radii = self.predict(x), []
        for point, winner in zip(x, prediction, strict=True):
            weights = self.weights(point)
            support = weights * (self.targets[:, winner, None] - self.targets)
            # The worst label is the rival for a positive weight, and the winner for a negative.
            drop = (support + weights.abs()).sort(dim=0, descending=True).values.cumsum(0)
            safe = (drop < support.sum(0) + (winner < classes)).sum(0)
            radii.append(safe.masked_fill(classes == winner, len(weights)).min())
        return Certificate(prediction, torch.stack(radii))


@register("flips_landmark_ridge", certifies=[LabelFlips])
class LandmarkRidge(Method):
    """Least squares on radial basis functions, certified against every rival class."""

    landmarks: int = 100
    width: float = 3.0
    l2: float = 1.0
    example: ClassVar[dict] = {"landmarks": 10}

    def prepare(self, inputs):
        rows = content_hashes(inputs.x, inputs.seed).argsort(stable=True)[: self.landmarks]
        z = similarities(inputs.x, inputs.x[rows], self.width)
        gram = z.T @ z + self.l2 * torch.eye(len(rows), dtype=z.dtype, device=z.device)
        return {"landmarks": inputs.x[rows], "map": torch.linalg.solve(gram, z.T).T.contiguous()}

    def fit(self, train):
        return Smoother(train, self.width)
