"""Nearest neighbours that are the same in any batch and on any device.

Rounding in a matrix product depends on the batch, and could reorder equally distant points between
a certificate and its replay. So points are first rounded to a grid (of about 20 bits) on which
every distance is a whole number that float64 holds exactly. Ties then go to the earlier example.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

HEADROOM = 4  # queries may lie this many times further out than any training value


def index_points(x: Tensor) -> dict[str, Tensor]:
    x = x.flatten(1)
    reach = math.sqrt(2**53 / ((2 * HEADROOM + 1) * x.shape[1]))
    scale = 2.0 ** math.floor(math.log2(reach / (float(x.abs().max()) or 1)))
    points = x.to(torch.float64, copy=True).mul_(scale).round_()
    norms = torch.einsum("ij,ij->i", points, points)
    return {"points": points, "norms": norms, "scale": points.new_tensor(scale)}


def nearest(index: Mapping[str, Tensor], x: Tensor, k: int) -> Tensor:
    """A mask of shape (rows, n) with each row's k nearest points."""
    queries = (x.flatten(1).double() * index["scale"]).round()
    distances = torch.addmm(index["norms"], queries, index["points"].T, alpha=-2)  # less |x|^2
    edge = distances.kthvalue(k, keepdim=True).values
    inside, tied = distances < edge, distances == edge
    return inside | (tied & (tied.cumsum(1, dtype=torch.int32) <= k - inside.sum(1, keepdim=True)))
