from collections.abc import Mapping

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from harness import Data, Inputs, Model, register
from harness.methods.votes.counting import LabelVote
from harness.methods.votes.graph import Graph, GraphMethod
from harness.methods.votes.knn_vote import KnnVote
from harness.methods.votes.neighbours import index_points, nearest
from harness.threat_models import LabelFlips

ROUNDS, STEPS = 40, 10  # of subspace iteration, and of the walk in each


@register("spectral_vote", certifies=[LabelFlips])
class SpectralVote(GraphMethod, KnnVote):
    """The k nearest training examples vote, in a spectral embedding of their neighbour graph."""

    streams_data = False

    eigenvectors: PositiveInt = 16

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        frame, graph = self.graph(inputs.x)
        embedding = normalize(_leading_eigenvectors(graph, self.eigenvectors))
        return frame | index_points(embedding) | {"embedding": embedding}

    def fit(self, train: Data) -> Model:
        def voters(x: Tensor) -> Tensor:
            place = self.neighbour_mean(train.prepared, x, train.prepared["embedding"])
            return nearest(train.prepared, place, self.k)

        return LabelVote(voters, train)


def _leading_eigenvectors(graph: Graph, count: int) -> Tensor:
    """Find the walk's leading eigenvectors, through the symmetric D^(1/2) walk D^(-1/2)."""
    root = graph.degree.float().sqrt()[:, None]
    basis = torch.randn(len(root), 2 * count, device="cpu").to(root.device)  # 2x converges faster
    for _ in range(ROUNDS):
        modes = basis / root
        for _ in range(STEPS):
            modes = (modes + graph.walk(modes)) / 2  # lazy, so that no eigenvalue is negative
        basis = torch.linalg.qr(modes * root).Q
    rotation = torch.linalg.eigh(basis.T @ (graph.walk(basis / root) * root)).eigenvectors
    leading: Tensor = basis @ rotation[:, -count:] / root
    return leading
