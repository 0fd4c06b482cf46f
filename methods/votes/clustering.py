"""Label-free clusters of the neighbour graph, which the cluster and matched votes share."""

from collections.abc import Mapping

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor
from torch.nn.functional import normalize

from harness.methods.votes.graph import GraphMethod, principal_axes

RESTARTS, ROUNDS = 8, 20
SOFTNESS = 0.05  # the temperature of an assignment


class Clustering(GraphMethod):
    diffusion: NonNegativeInt = 6
    """Rounds of averaging the features over their graph neighbours, before clustering."""
    balance: float = Field(1, ge=0, le=1)
    """How firmly the clusters are held to equal sizes, from 0 (free to drift) to 1."""

    def cluster(self, x: Tensor, count: int) -> dict[str, Tensor]:
        """Return each training example's "cluster", and what `cluster_of` needs."""
        frame, graph = self.graph(x)
        # Averaging over the graph washes out what varies within a class.
        smooth = normalize(graph.walk(graph.z, self.diffusion))
        smooth = smooth - smooth.mean(0)
        points = normalize(smooth @ principal_axes(smooth, count + count // 2, self.whitening))
        _, shares = max((_k_means(points, count) for _ in range(RESTARTS)), key=lambda run: run[0])
        for _ in range(ROUNDS):  # moves the borders to where few edges cross them
            shares = _balanced(graph.walk(shares, 2) / 2, self.balance)
        return frame | {"cluster": shares.argmax(1), "shares": graph.walk(shares)}

    def cluster_of(self, prepared: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """A new point joins the cluster of its nearest training examples."""
        return self.neighbour_mean(prepared, x, prepared["shares"]).argmax(1)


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
