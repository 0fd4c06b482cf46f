"""How many flips a linear margin withstands, without sorting all n gains for every rival.

Against rival o, flipping example i gains g_i = |a_i| + a_i ([y_i = c] - [y_i = o]). The adversary's
best r flips are the r largest gains. Only the largest few of their envelope over all rivals
are looked at; every other gain is at most the least of those, which shows when that was enough.
"""

import torch
from torch import Tensor

from harness.methods.blocks import per_pass

FIRST_SHARE = 32  # the first pass takes one example in this many
GROWTH = 4


def safe_flips(weights: Tensor, y: Tensor, winner: Tensor, margins: Tensor) -> Tensor:
    """Count, per row and class, flips that cannot close the margin. Each row's minimum is exact.

    `weights` is (rows, n), `winner` is (rows, 1), and `margins` is (rows, classes), infinite for
    the winner, whose count comes out above n.
    """
    n = len(y)
    counts = torch.empty_like(margins, dtype=torch.long)
    rows = torch.arange(len(weights), device=y.device)
    size = max(n // FIRST_SHARE, 64)
    while len(rows):
        size = min(size, n)
        parts = rows.split(per_pass(n, weights))
        tops = [_envelope(weights[part], y, winner[part]).topk(size) for part in parts]
        top, index = map(torch.cat, zip(*tops, strict=True))
        top = top.clamp(min=0)
        floor = top[:, -1:] if size < n else torch.zeros_like(top[:, -1:])
        candidates = weights[rows[:, None], index]
        found, exact = _among(top, floor, candidates, y[index], winner[rows], margins[rows])
        settled = exact | (size == n)
        counts[rows[settled]] = found[settled]
        rows, size = rows[~settled], size * GROWTH
    return counts.scatter(1, winner, n + 1)


def _envelope(a: Tensor, y: Tensor, winner: Tensor) -> Tensor:
    """Bound the gain over all rivals: 2a for the winner's examples, else max(a, -2a)."""
    doubled = 2 * a
    return doubled.where(y == winner, torch.maximum(a, -doubled))


def _among(
    top: Tensor, floor: Tensor, weights: Tensor, y: Tensor, winner: Tensor, margins: Tensor
) -> tuple[Tensor, Tensor]:
    """Return lower bounds from these candidates alone, and the rows whose minimum is exact."""
    size = top.shape[1]
    # The envelope bounds every rival at once. Then the least bound of each row is replaced by that
    # rival's own, until the least is one already replaced: the runner-up is not always cheapest.
    counts = torch.searchsorted(top.cumsum(1), margins).scatter(1, winner, size + 1)
    refined, exact = (torch.zeros_like(counts, dtype=torch.bool) for _ in range(2))
    while True:
        rival = counts.argmin(1, keepdim=True)
        rows = (~refined.gather(1, rival)).nonzero()[:, 0]
        if not len(rows):
            return counts, exact.gather(1, rival)[:, 0]
        a, labels, o = weights[rows], y[rows], rival[rows]
        gains = a.abs() + a * (labels == winner[rows]) - a * (labels == o)
        gains = gains.sort(descending=True).values
        # Gains under the floor may be beaten by one that was left out, though by no more than it.
        sums = torch.maximum(gains, floor[rows]).cumsum(1)
        count = torch.searchsorted(sums, margins[rows].gather(1, o))
        at = (rows[:, None], o)
        counts[at], refined[at] = count, True
        exact[at] = count < (gains >= floor[rows]).sum(1, keepdim=True)
