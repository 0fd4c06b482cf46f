"""The Chernoff bound on a rival's chance against smoothed ridge regression.

With P_i(k) the chance that noisy label i is k, for every t >= 0

    ln P(o ties or beats c) <= L_o(t) = sum_i ln(P_i(c) e^(-t a_i) + P_i(o) e^(t a_i) + P_i(rest)).

Any t is sound, so the search for it need not be exact; the value at it must be.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness.methods.blocks import per_pass

NODES = 192  # size of the grid that approximates the weights in the first pass
NEAR = 15.0  # a rival further than this below the nearest, in ln, adds under 1e-6 to the error
LARGEST_T = 600.0  # weights are scaled to [-1, 1], so that e^(t a) stays finite
GOOD_ENOUGH = 1e-4  # the fall in L that Newton's method still expects when it stops
STEPS = 60


@dataclass(frozen=True)
class Terms:
    """The summands of several L_o, a row each; a field with one row is shared by all."""

    a: Tensor
    winner: Tensor  # P_i(c)
    rival: Tensor  # P_i(o)
    rest: Tensor
    count: Tensor | None = None  # how often each summand occurs; by default once

    def at(self, t: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return L, L' and L'' at t, for the chosen rows."""

        def pick(values: Tensor) -> Tensor:
            return values if len(values) in (1, len(rows)) else values[rows]

        def total(values: Tensor) -> Tensor:
            return (values if self.count is None else values.mul_(pick(self.count))).sum(1)

        a = pick(self.a)
        growth = (a * t[:, None]).exp_()
        down = pick(self.winner) / growth
        up = growth.mul_(pick(self.rival))
        moving = up + down
        whole = moving + pick(self.rest)
        slope = up.sub_(down).div_(whole).mul_(a)
        curvature = moving.div_(whole).mul_(a).mul_(a).addcmul_(slope, slope, value=-1)
        return total(whole.log_()), total(slope), total(curvature)


def log_error(
    weights: Tensor, y: Tensor, winner: Tensor, tolerance: Tensor, q: float, n_classes: int
) -> Tensor:
    """Return ln of each row's summed bounds. Any rival may win, so the largest is not enough.

    A rival that comes within `tolerance` of the winner's score counts as a tie.
    """
    scale = torch.maximum(weights.amax(1), -weights.amin(1)).clamp(min=1e-300)
    keep, move = 1 - q, q / (n_classes - 1)
    # Rows: the true label is the winner, the rival, neither. Columns: P(c), P(o), P(rest).
    other = move * (n_classes - 2)
    neither = keep + move * (n_classes - 3) if n_classes > 2 else 1
    chances = weights.new_tensor([[keep, move, other], [move, keep, other], [move, move, neither]])

    rivals = (winner[:, None] + torch.arange(1, n_classes, device=y.device)) % n_classes
    per_chunk = per_pass(max(len(y), 3 * NODES * n_classes), y)
    bounds = []
    for rows in torch.arange(len(weights), device=y.device).split(per_chunk):
        a = weights[rows].div_(scale[rows, None])
        shift = (tolerance[rows] / scale[rows])[:, None]
        bounds.append(_rival_bounds(a, y, winner[rows], rivals[rows], shift, chances))
    return torch.cat(bounds).logsumexp(1).clamp(max=0)


def _rival_bounds(
    a: Tensor, y: Tensor, winner: Tensor, rivals: Tensor, shift: Tensor, chances: Tensor
) -> Tensor:
    start = a.new_ones(rivals.numel())
    t, bounds = _minimise(_on_grid(a, y, winner, rivals, chances), start)
    t, bounds = t.view_as(rivals), bounds.view_as(rivals)
    bounds += t * shift
    # The grid's bound is enough for far rivals. Near ones are evaluated term by term.
    rough = torch.ones_like(rivals, dtype=torch.bool)
    while (near := rough & (bounds > bounds.amax(1, keepdim=True) - NEAR)).any():
        for pairs in near.nonzero().split(per_pass(len(y), y)):
            row, column = pairs.T
            is_winner, is_rival = y == winner[row, None], y == rivals[row, column, None]
            columns = (
                torch.where(is_winner, c, torch.where(is_rival, o, n)) for c, o, n in chances.T
            )
            best, value = _minimise(Terms(a[row], *columns), t[row, column])
            bounds[row, column] = value + best * shift[row, 0]
        rough &= ~near
    return bounds


def _on_grid(a: Tensor, y: Tensor, winner: Tensor, rivals: Tensor, chances: Tensor) -> Terms:
    """Split each weight between its two nearest nodes. By convexity in a, L can only grow."""
    position = (a + 1).mul_((NODES - 1) / 2)
    left = position.long().clamp_(max=NODES - 2)
    share = position.sub_(left)
    cell = left.add_(y * NODES)
    size = (len(a), (rivals.shape[1] + 1) * NODES)
    moved = a.new_zeros(size).scatter_add_(1, cell, share)
    counts = a.new_zeros(size).scatter_add_(1, cell, a.new_ones(()).expand_as(a))
    counts = (counts - moved + moved.roll(1, 1)).view(len(a), -1, NODES)

    rows = torch.arange(len(a), device=a.device)[:, None]
    of_rival = counts[rows, rivals]
    of_winner = counts[rows, winner[:, None]].expand_as(of_rival)
    of_rest = of_rival.sum(1, keepdim=True) - of_rival
    nodes = torch.linspace(-1, 1, NODES, dtype=a.dtype, device=a.device).repeat(1, 3)
    c, o, rest = chances.repeat_interleave(NODES, 0).T[:, None]
    return Terms(nodes, c, o, rest, torch.cat([of_winner, of_rival, of_rest], 2).flatten(0, 1))


def _minimise(terms: Terms, start: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best t found and L there, by Newton's method safeguarded with bisection."""
    best_t, best = torch.zeros_like(start), torch.zeros_like(start)  # L(0) = 0
    rows = torch.arange(len(start), device=start.device)
    t, low, high = start, torch.zeros_like(start), torch.full_like(start, LARGEST_T)
    for _ in range(STEPS):
        value, slope, curvature = terms.at(t, rows)
        better = value < best[rows]
        best_t[rows[better]], best[rows[better]] = t[better], value[better]
        low, high = t.where(slope < 0, low), t.where(slope >= 0, high)
        newton = t - slope / curvature
        inside = (newton > low) & (newton < high)
        gain = torch.where(inside, (t - newton) * slope / 2, (high - low) * slope.abs())
        going = gain > GOOD_ENOUGH
        t = newton.where(inside, (low + high) / 2)
        rows, t, low, high = rows[going], t[going], low[going], high[going]
        if not len(rows):
            break
    return best_t, best
