"""Nearest neighbours that are the same in any batch and on any device.

Rounding in a matrix product depends on the batch, and could reorder equally distant points between
a certificate and its replay. So points are first rounded to a grid (of about 20 bits) on which
every product is a whole number that float64 holds exactly. Ties then go to the earlier example.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from harness import map_rows
from harness.methods.blocks import per_pass

HEADROOM = 4  # queries this many times further out than any training value still fit the grid


def _reach(dimensions: int) -> float:
    return math.sqrt(2**53 / ((2 * HEADROOM + 1) * dimensions))


def index_points(x: Tensor) -> dict[str, Tensor]:
    x = x.flatten(1)
    columns = x.split(max(8 * per_pass(len(x), x), 16), 1)
    centre = torch.cat([some.T.contiguous().median(1).values for some in columns]).double()
    largest = float(torch.maximum(x.amax(0) - centre, centre - x.amin(0)).max()) or 1
    scale = 2.0 ** math.floor(math.log2(_reach(x.shape[1]) / largest))
    points = map_rows(lambda rows: (rows - centre).mul_(scale).round_(), x)
    norms = map_rows(lambda rows: torch.einsum("ij,ij->i", rows, rows), points)
    return {"points": points, "norms": norms, "centre": centre, "scale": points.new_tensor(scale)}


def nearest(index: Mapping[str, Tensor], x: Tensor, k: int) -> Tensor:
    """Return a mask of shape (rows, n) with each row's k nearest points."""
    queries = (x.flatten(1) - index["centre"]) * index["scale"]
    # Points are ordered by |p|^2 - 2 p.x. For a far query, scale that down until it fits the grid.
    shrink = (HEADROOM * _reach(queries.shape[1]) / queries.abs().amax(1, True)).clamp(max=1)
    products = (queries * shrink).round() @ index["points"].T
    rows = per_pass(products.shape[1], x)
    parts = zip(products.split(rows), shrink.split(rows), strict=True)
    return torch.cat([least((index["norms"] * f).sub_(part, alpha=2), k) for part, f in parts])


def least(distances: Tensor, k: int) -> Tensor:
    """Return a mask of each row's k least values. Ties go to the earlier."""
    if distances.is_cpu:  # NumPy selects several times as fast, and rarely is the edge tied
        values = distances.numpy(force=True)
        within = values <= np.partition(values, k - 1)[:, k - 1, None]
        if all(np.count_nonzero(row) == k for row in within):
            return torch.from_numpy(within)
    edge = distances.kthvalue(k, keepdim=True).values
    inside, tied = distances < edge, distances == edge
    return inside | (tied & (tied.cumsum(1, dtype=torch.int32) <= k - inside.sum(1, keepdim=True)))


def marked(mask: Tensor, k: int) -> Tensor:
    """The columns of each row's k marks. On a GPU, `nonzero` would wait to learn how many."""
    return mask.nonzero()[:, 1].view(len(mask), k) if mask.is_cpu else mask.byte().topk(k).indices
