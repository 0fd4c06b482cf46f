import math
from itertools import pairwise

import torch
from torch import Tensor

from harness import register
from harness.methods.propagation.graph import Graph
from harness.methods.propagation.intervals import substitute
from harness.methods.propagation.relu_network import ReluMethod, ReluModel
from harness.threat_models import L2Ball, Norm

LARGEST = 20_000_000  # entries of the matrix between two ReLUs


@register(
    "lipschitz_margin",
    certifies=[L2Ball],
    citation="Tsuzuku, Sato and Sugiyama, 2018",
    paper="https://arxiv.org/abs/1802.04034",
)
class LipschitzMargin(ReluMethod):
    """A small ReLU network's margin, over the product of its layers' spectral norms."""

    def model(self, graph: Graph) -> "LipschitzModel":
        return LipschitzModel(graph)


class LipschitzModel(ReluModel):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        relus = [
            (n, node.relu_of) for n, node in enumerate(graph.nodes) if node.relu_of is not None
        ]
        ends = [(0, 0), *relus, (0, len(graph.nodes) - 1)]
        *hidden, self.last = (self._matrix(start, end) for (start, _), (_, end) in pairwise(ends))
        # By SVD: power iteration approaches a norm from below, and would overclaim.
        self.stretch = math.prod(float(torch.linalg.svdvals(weight)[0]) for weight in hidden)

    def radii(self, x: Tensor, prediction: Tensor, norm: Norm) -> Tensor:
        """The least, over rivals, of lead / (|w_prediction - w_rival| stretch)."""
        scores, own = self.scores(x), prediction[:, None]
        leads = scores.gather(1, own) - scores - self.tolerance(x)[:, None]
        steepness = self.stretch * (self.last[own] - self.last).norm(dim=2)
        reach: Tensor = (leads / steepness).where(leads > 0, 0)
        return reach.scatter(1, own, torch.inf).amin(1)

    def _matrix(self, start: int, end: int) -> Tensor:
        inputs, outputs = self.graph.nodes[start].size, self.graph.nodes[end].size
        if inputs * outputs > LARGEST:
            raise ValueError(
                f"network has a layer from {inputs:,} to {outputs:,} values, too large for an "
                "exact spectral norm. Use a smaller one, or linear_bounds."
            )
        blocks = [substitute(self.graph, end, rows)[0] for rows in self.graph.basis(end)]
        if list(blocks[0]) != [start]:
            raise ValueError(
                "network must be one chain of layers, with no residual sum or max pooling. Use "
                "linear_bounds."
            )
        return torch.cat([block[start].flatten(1) for block in blocks])
