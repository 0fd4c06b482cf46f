"""Label-free clusters of the neighbour graph, which the cluster and matched votes share."""

from collections.abc import Mapping
from functools import partial

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor
from torch.nn.functional import normalize

from harness import Latest
from harness.methods.votes.graph import GraphMethod, NeighbourGraph, principal_axes
from harness.threat_models import ridge_map

RESTARTS, ROUNDS = 8, 20
SOFTNESS = 0.05  # the temperature of an assignment

_clusterings = Latest[dict[str, Tensor]]()


class Clustering(GraphMethod):
    diffusion: NonNegativeInt = 6
    """Rounds of averaging the features over their graph neighbours, before clustering."""
    balance: float = Field(1, ge=0, le=1)
    """How firmly the clusters are held to equal sizes, from 0 (free to drift) to 1."""
    linear: float = Field(0, ge=0, le=1)
    """How much a ridge regression on the clusters counts in moving their borders, beside the graph.
    It helps if the classes are nearly linearly separable.
    """

    def cluster(self, x: Tensor, count: int) -> dict[str, Tensor]:
        """Return each training example's "cluster", and what `cluster_of` needs."""
        frame, graph = self.graph(x)
        settings = [getattr(self, key) for key in Clustering.model_fields]
        compute = partial(self._cluster, x.flatten(1) - frame["mean"], graph, count)
        return frame | self._shared(
            _clusterings, compute, x, settings, count, torch.get_rng_state()
        )

    def _cluster(self, centred: Tensor, graph: NeighbourGraph, count: int) -> dict[str, Tensor]:
        # Averaging over the graph washes out what varies within a class.
        smooth = normalize(graph.walk(graph.z, self.diffusion))
        smooth = smooth - smooth.mean(0)
        points = normalize(smooth @ principal_axes(smooth, count + count // 2, self.whitening))
        _, shares = max((_k_means(points, count) for _ in range(RESTARTS)), key=lambda run: run[0])
        for _ in range(ROUNDS):  # moves the borders to where few edges cross them
            shares = _balanced(graph.walk(shares, 2) / 2, self.balance)
        fitted = {}
        if self.linear:  # and then to where a linear model can draw them
            maps = ridge_map(centred, float(centred.square().sum()) / min(centred.shape) or 1)
            for _ in range(ROUNDS):
                fitted = {"weight": maps.T @ shares, "bias": shares.mean(0)}
                mixed = self._mixed(graph.walk(shares, 2), centred, fitted)
                shares = _balanced(mixed / 2, self.balance)
        return fitted | {"cluster": shares.argmax(1), "shares": graph.walk(shares)}

    def cluster_of(self, prepared: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """A new point joins the cluster of its nearest training examples, and of the regression."""
        shares = self.neighbour_mean(prepared, x, prepared["shares"])
        if self.linear:  # rounded, so that ties do not depend on the batch
            mixed = self._mixed(shares, x.flatten(1) - prepared["mean"], prepared)
            shares = (mixed * 2**20).round()
        return shares.argmax(1)

    def _mixed(self, shares: Tensor, centred: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return shares.lerp(centred @ fitted["weight"] + fitted["bias"], self.linear)


def _k_means(points: Tensor, count: int) -> tuple[float, Tensor]:
    """Run balanced spherical k-means once, and return its score and the soft assignments."""
    centres = points[torch.randint(len(points), (count,), device="cpu").to(points.device)]
    for _ in range(ROUNDS):
        shares = _balanced(points @ centres.T)
        centres = normalize(shares.T @ points)
    return float((shares * (points @ centres.T)).sum()), shares


def _balanced(scores: Tensor, power: float = 1) -> Tensor:
    """Turn scores into soft assignments with about equally large clusters (Sinkhorn scaling).

    A power below 1 only penalises unequal sizes (Chizat et al., 2018).
    """
    shares = (scores / SOFTNESS).softmax(1) + 1e-20
    scale = shares.new_ones(shares.shape[1])
    for _ in range(10):
        scale = (len(shares) / len(scale) / ((1 / (shares @ scale)) @ shares)) ** power
    return normalize(shares * scale, p=1)
