"""SS-DPA with nearest-centroid learners, decided by a two-round run-off election."""

from typing import ClassVar

import torch

from harness import Certificate, Method, Model, register
from harness.methods import content_hashes
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def flips_to_close(gap):
    """One part moves a gap between two classes by at most 2."""
    return (gap.clamp(min=0) + 1) // 2


class RunOff(Model):
    def __init__(self, centres, present):
        self.centres, self.present = centres, present
        self.classes = torch.arange(present.shape[1], device=present.device)

    def elect(self, point):
        """The winner, the other finalist, and the gaps that c must close to beat a, as [a, c]."""
        far = distances(point[None], self.centres).view(self.present.shape)
        ranks = far.masked_fill(~self.present, torch.inf).argsort(dim=1, stable=True).argsort(1)
        tie = self.classes[:, None] < self.classes
        votes = (ranks == 0).sum(0)
        duels = (ranks[:, :, None] < ranks[:, None]).sum(0)
        first, second = votes[:, None] - votes + tie, duels - duels.T + tie
        a, b = votes.argsort(descending=True, stable=True)[:2]
        return (a, b, first, second) if second[a, b] > 0 else (b, a, first, second)

    def predict(self, x):
        return torch.stack([self.elect(point)[0] for point in x])

    def certify(self, x, threat):
        radii = []
        for point in x:
            winner, other, first, second = self.elect(point)
            rivals = self.classes != winner
            # Either some rival reaches the final and wins it,
            beaten = flips_to_close(torch.maximum(first[other], second[winner]))[rivals]
            # or two pass the winner in round one. One part moves their two gaps by 3 in all.
            pairs = torch.combinations(first[winner, rivals].clamp(min=0)).view(-1, 2)
            passed = torch.maximum(flips_to_close(pairs).amax(1), (pairs.sum(1) + 2) // 3)
            radii.append(torch.cat([beaten, passed]).min() - 1)
        return Certificate(self.predict(x), torch.stack(radii))


@register("flips_centroid_runoff", certifies=[LabelFlips])
class CentroidRunOff(Method):
    """Each label-free part ranks the classes by its centroids, and a run-off picks the winner."""

    parts: int = 40
    example: ClassVar[dict] = {"parts": 3}

    def prepare(self, inputs):
        position = content_hashes(inputs.x, inputs.seed).argsort(stable=True).argsort()
        return {"part": position % self.parts}

    def fit(self, train):
        z = train.x.flatten(1).double().cpu()
        cell = (train.prepared["part"] * train.n_classes + train.y).cpu()
        sizes = cell.bincount(minlength=self.parts * train.n_classes)
        centres = z.new_zeros(len(sizes), z.shape[1]).index_add(0, cell, z)
        centres = centres / sizes.clamp(min=1)[:, None]
        present = sizes.view(self.parts, -1) > 0
        return RunOff(centres.to(train.x.device), present.to(train.x.device))
