"""Each unit vector's nearest others, nearest first.

The graph sees no labels, so a missed neighbour can cost accuracy but never soundness.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness.methods.blocks import per_pass, per_product

CELL = 250  # points in a cell, on average
PROBED = 24  # cells that a point is compared with
FIRST = 2  # of those, in a first pass
ROUNDS = 4  # of k-means


def exact_neighbours(z: Tensor, count: int) -> Tensor:
    return _best(z, z, count)[1]


def approximate_neighbours(z: Tensor, count: int) -> Tensor:
    """Compare each point with the members of its nearest k-means cells (an inverted file index)."""
    if len(z) <= 2 * PROBED * max(CELL, count):
        return exact_neighbours(z, count)
    generator = torch.Generator().manual_seed(0)
    chosen = torch.randperm(len(z), generator=generator, device="cpu").to(z.device)
    centres = z[chosen[: len(z) // max(CELL, count)]]
    for _ in range(ROUNDS):
        cell = _best(z, centres, 1)[1][:, 0]
        # Unlike index_add_, this sums in a fixed order on a GPU too.
        centres = normalize(torch.zeros_like(centres).index_put_((cell,), z, accumulate=True))
    probed = _best(z, centres, PROBED)[1]
    members = _by_cell(probed[:, :1], len(centres))

    scores = z.new_full((len(z), count), -torch.inf)
    near = torch.arange(len(z), device=z.device)[:, None].repeat(1, count)
    # The nearest cells come first, so that most of the others can be dropped without ranking them.
    for cells in probed.tensor_split([FIRST], dim=1):
        for inside, visitors in zip(members, _by_cell(cells, len(centres)), strict=True):
            if not (len(inside) and len(visitors)):
                continue
            points = z[inside]
            for rows in visitors.split(per_pass(len(inside), z)):
                similar = z.index_select(0, rows) @ points.T
                if z.is_cpu:  # a GPU ranks them all sooner than it is told which to drop
                    better = (similar.amax(1) > scores[rows, -1]).nonzero()[:, 0]
                    rows, similar = rows[better], similar[better]
                values, index = similar.topk(min(count, len(inside)))
                scores[rows], kept = torch.cat([scores[rows], values], 1).topk(count)
                near[rows] = torch.cat([near[rows], inside[index]], 1).gather(1, kept)
    return near


def _best(queries: Tensor, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest inner products of each query, and the points that give them."""
    blocks = queries.split(per_product(len(points), points))
    values, index = zip(*((block @ points.T).topk(count) for block in blocks), strict=True)
    return torch.cat(values), torch.cat(index)


def _by_cell(cells: Tensor, n_cells: int) -> list[Tensor]:
    """For each cell, the rows that list it."""
    rows = cells.flatten().argsort(stable=True) // cells.shape[1]
    return list(rows.split(cells.flatten().bincount(minlength=n_cells).tolist()))
