"""A vote among m examples certifies at most m / 2 flips, and only if they share a label.

So the best voters are a whole class, and the nearest thing without labels is a pure cluster.
"""

from collections.abc import Mapping

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from harness import Data, Inputs, Model, register
from harness.methods.votes.counting import LabelVote
from harness.methods.votes.graph import GraphMethod, principal_axes
from harness.threat_models import LabelFlips

RESTARTS, ROUNDS = 8, 20
SOFTNESS = 0.05  # the temperature of an assignment


@register("cluster_vote", certifies=[LabelFlips])
class ClusterVote(GraphMethod):
    """The training set falls into equal clusters without labels; a point's whole cluster votes."""

    clusters: PositiveInt | None = None  # by default, one per class
    diffusion: NonNegativeInt = 6

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        frame, graph = self.graph(inputs.x)
        count = self.clusters or inputs.n_classes
        # Averaging over the graph washes out what varies within a class.
        smooth = normalize(graph.walk(graph.z, self.diffusion))
        smooth = smooth - smooth.mean(0)
        points = normalize(smooth @ principal_axes(smooth, count + count // 2, self.whitening))
        _, shares = max((_k_means(points, count) for _ in range(RESTARTS)), key=lambda run: run[0])
        for _ in range(ROUNDS):  # moves the borders to where few edges cross them
            shares = _balanced(graph.walk(shares, 2) / 2)
        return frame | {"cluster": shares.argmax(1), "shares": graph.walk(shares)}

    def fit(self, train: Data) -> Model:
        def voters(x: Tensor) -> Tensor:
            shares = self.neighbour_mean(train.prepared, x, train.prepared["shares"])
            return train.prepared["cluster"] == shares.argmax(1, keepdim=True)

        return LabelVote(voters, train)


def _k_means(points: Tensor, count: int) -> tuple[float, Tensor]:
    """Run balanced spherical k-means once, and return its score and the soft assignments."""
    centres = points[torch.randint(len(points), (count,), device="cpu").to(points.device)]
    for _ in range(ROUNDS):
        shares = _balanced(points @ centres.T)
        centres = normalize(shares.T @ points)
    return float((shares * (points @ centres.T)).sum()), shares


def _balanced(scores: Tensor) -> Tensor:
    """Turn scores into soft assignments with about equally large clusters (Sinkhorn scaling)."""
    shares = (scores / SOFTNESS).softmax(1) + 1e-20
    scale = shares.new_ones(shares.shape[1])
    for _ in range(10):
        scale = len(shares) / len(scale) / ((1 / (shares @ scale)) @ shares)
    return normalize(shares * scale, p=1)
