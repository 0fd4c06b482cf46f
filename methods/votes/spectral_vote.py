from collections.abc import Mapping

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from harness import Data, Inputs, Model, register
from harness.methods.votes.counting import LabelVote
from harness.methods.votes.graph import GraphMethod, NeighbourGraph, with_fixed_signs
from harness.methods.votes.knn_vote import KnnVote
from harness.methods.votes.neighbours import index_points, nearest
from harness.threat_models import LabelFlips

ROUNDS, DEGREE = 10, 8  # of subspace iteration, and of the filter in each
LEAST_CUT = 0.0  # below this the filter would be too steep


@register("spectral_vote", certifies=[LabelFlips])
class SpectralVote(GraphMethod, KnnVote):
    """The k nearest training examples vote, in a spectral embedding of their neighbour graph. A
    class of fewer than k / 2 can rarely win.
    """

    streams_data = False

    eigenvectors: PositiveInt = 16
    """The dimension of the embedding: how many of the graph's leading eigenvectors it has."""

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        frame, graph = self.graph(inputs.x)
        embedding = normalize(_leading_eigenvectors(graph, self.eigenvectors))
        return frame | index_points(embedding) | {"embedding": embedding}

    def fit(self, train: Data) -> Model:
        def voters(x: Tensor) -> Tensor:
            place = self.neighbour_mean(train.prepared, x, train.prepared["embedding"])
            return nearest(train.prepared, place, self.k)

        return LabelVote(voters, train)


def _leading_eigenvectors(graph: NeighbourGraph, count: int) -> Tensor:
    """Find the walk's leading eigenvectors, through the symmetric D^(1/2) walk D^(-1/2).

    This is subspace iteration with Chebyshev filters (Zhou and Saad, 2007).
    """
    root = graph.degree.sqrt()[:, None]
    # Twice as many as are wanted converge faster.
    modes = torch.randn(len(root), 2 * count, dtype=root.dtype, device="cpu").to(root.device)
    for done in range(ROUNDS + 1):
        basis = torch.linalg.qr(modes * root).Q.contiguous()
        modes = basis / root
        walked = graph.walk(modes)
        values, rotation = torch.linalg.eigh(basis.T @ (walked * root))
        if done == ROUNDS:
            break
        # The polynomial stays within 1 on the eigenvalues from -1 to `cut`, and is steep above.
        cut = max(float(values[0]), LEAST_CUT)
        middle, half = (cut - 1) / 2, (cut + 1) / 2
        before, modes = modes, walked.sub_(modes, alpha=middle).div_(half)
        for _ in range(DEGREE - 1):
            walked = graph.walk(modes).sub_(modes, alpha=middle)
            before, modes = modes, walked.mul_(2 / half).sub_(before)
    return with_fixed_signs(modes @ rotation[:, -count:])
