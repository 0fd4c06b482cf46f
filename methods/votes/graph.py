"""The label-free nearest-neighbour graph that the spectral and cluster votes share.

All is in float64. In float32, another processor's rounding would choose some other neighbours, and
move a few examples to other clusters.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Latest, Method
from harness.methods.votes.graph_search import approximate_neighbours, exact_neighbours
from harness.methods.votes.neighbours import index_points, marked, nearest

T = TypeVar("T")


class GraphMethod(Method):
    components: PositiveInt = 128
    """The number of principal components in which neighbours are found."""
    whitening: float = Field(0.25, ge=0, le=0.5)
    """Scales each component by its variance to the power -whitening: 0.5 whitens fully."""
    neighbours: PositiveInt = 10
    """How many nearest neighbours each example is joined to in the graph."""
    exact_graph: bool = False
    """Compares all pairs of examples, in quadratic time; false finds neighbours approximately."""

    def graph(self, x: Tensor) -> tuple[dict[str, Tensor], "NeighbourGraph"]:
        """Return the tensors that `neighbour_mean` needs, and the graph of the training inputs."""
        settings = [getattr(self, key) for key in GraphMethod.model_fields]
        return self._shared(_graphs, lambda: self._graph(x.flatten(1).double()), x, settings)

    def _shared(self, latest: Latest[T], compute: Callable[[], T], x: Tensor, *key: object) -> T:
        """The built-in votes share their work. A plugin's subclass may have changed any of it."""
        built_in = type(self).__module__.startswith("harness.")
        return latest.get(compute, x, *key) if built_in else compute()

    def _graph(self, x: Tensor) -> tuple[dict[str, Tensor], "NeighbourGraph"]:
        mean = x.mean(0)
        frame = {"mean": mean, "axes": principal_axes(x - mean, self.components, self.whitening)}
        z = _project(frame, x)
        index = {f"near.{name}": tensor for name, tensor in index_points(z).items()}
        search = exact_neighbours if self.exact_graph else approximate_neighbours
        return frame | index, NeighbourGraph(z, search(z, min(self.neighbours + 1, len(z))))

    def neighbour_mean(self, prepared: Mapping[str, Tensor], x: Tensor, values: Tensor) -> Tensor:
        """Average the values of each new point's nearest training examples."""
        index = {name.removeprefix("near."): v for name, v in prepared.items() if "near." in name}
        count = min(self.neighbours, len(values))
        rows = marked(nearest(index, _project(prepared, x), count), count)
        # Round to whole numbers, so that the sum does not depend on the order.
        return (values[rows].double() * 2**30).round().sum(1) / (2**30 * count)


def principal_axes(centred: Tensor, count: int, whitening: float) -> Tensor:
    """Return the leading axes as columns, each scaled by its variance to the power -whitening."""
    triangle = torch.linalg.qr(centred, mode="r").R
    _, spread, axes = torch.linalg.svd(triangle, full_matrices=False)
    # The floor keeps an axis along which nothing varies from being blown up.
    spread = (spread / (float(spread[0]) or 1)).clamp(min=1e-3)
    return with_fixed_signs((axes.T * spread ** (-2 * whitening))[:, :count])


def with_fixed_signs(columns: Tensor) -> Tensor:
    """Makes each column's largest entry positive. Libraries differ in the sign that they pick."""
    return columns * columns.gather(0, columns.abs().argmax(0, keepdim=True)).sign()


def _project(frame: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """Project on the axes and normalise each row, unless it is only rounding noise."""
    centred = x.flatten(1).double() - frame["mean"]
    z = centred @ frame["axes"]
    lengths = [torch.linalg.vector_norm(rows, dim=1, keepdim=True) for rows in (z, centred)]
    return z / torch.maximum(lengths[0], 1e-3 * lengths[1]).clamp(min=1e-300)


class NeighbourGraph:
    """Unit vectors, each joined to its nearest others. A row of `near` starts with its own."""

    def __init__(self, z: Tensor, near: Tensor) -> None:
        self.z, n = z, len(z)
        near = near[:, min(1, n - 1) :]
        own = torch.arange(n, device=z.device).repeat_interleave(near.shape[1])
        # Each edge both ways, so that one between mutual neighbours counts twice.
        pairs, counts = torch.cat([own * n + near.flatten(), near.flatten() * n + own]).unique(
            return_counts=True
        )
        rows = pairs // n
        self.degree = z.new_zeros(n).index_add_(0, rows, counts.to(z))
        starts = torch.searchsorted(rows, torch.arange(n + 1, device=z.device))
        with warnings.catch_warnings(action="ignore"):  # that torch's sparse rows are in beta
            self.steps = torch.sparse_csr_tensor(
                starts, pairs % n, counts / self.degree[rows], (n, n), device=z.device
            )

    def walk(self, values: Tensor, steps: int = 1) -> Tensor:
        """Replaces each row by the mean over its neighbours, `steps` times."""
        for _ in range(steps):
            values = self.steps @ values.contiguous()
        return values


_graphs = Latest[tuple[dict[str, Tensor], NeighbourGraph]]()
