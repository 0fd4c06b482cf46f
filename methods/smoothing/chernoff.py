"""The Chernoff bound on a rival's chance against smoothed ridge regression.

With P_i(k) the chance that noisy label i is k, for every t >= 0

    ln P(o ties or beats c) <= L_o(t) = sum_i ln(P_i(c) e^(-t a_i) + P_i(o) e^(t a_i) + P_i(rest)).

Any t is sound, so the search for it need not be exact; the value at it must be.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from harness.methods.blocks import per_pass, per_product

NODES = 512  # size of the grid that approximates the weights in the first pass
FIRST_TS = 128  # values of t in the first pass, in geometric steps
NEAR = 15.0  # a rival further than this below the nearest, in ln, adds under 1e-6 to the error
MOST_REFINED = 16  # rivals of one input. The others keep the first pass's bound, about 0.2% weaker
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
    rivals = Rivals(y, q, n_classes)
    given = weights, scale, winner, tolerance / scale
    blocks = (each.split(per_product(NODES * n_classes, y)) for each in given)
    return torch.cat(list(map(rivals.bounds, *blocks))).logsumexp(1).clamp(max=0)


class Rivals:
    """Bounds every rival from a histogram of the weights, then the nearest ones term by term."""

    def __init__(self, y: Tensor, q: float, n_classes: int) -> None:
        self.y, self.n_classes = y, n_classes
        self.keep, self.move = keep, move = 1 - q, q / (n_classes - 1)
        # Rows: the true label is the winner, the rival, neither. Columns: P(c), P(o), P(rest).
        other = move * (n_classes - 2)
        neither = keep + move * (n_classes - 3) if n_classes > 2 else 1
        chances = [[keep, move, other], [move, keep, other], [move, move, neither]]
        self.chances = torch.tensor(chances, dtype=torch.float64, device=y.device)
        steps = partial(torch.linspace, dtype=torch.float64, device=y.device)
        self.nodes, self.ts = steps(-1, 1, NODES), LARGEST_T * steps(-9.4, 0, FIRST_TS).exp()
        growth, (c, o, rest) = (
            (self.nodes[:, None] * self.ts).exp(),
            self.chances.T[..., None, None],
        )
        self.summands = (c / growth + o * growth + rest).log()  # by true label, node and t

    def bounds(self, weights: Tensor, scale: Tensor, winner: Tensor, shift: Tensor) -> Tensor:
        """Return a bound per row and class, which is minus infinity for the winner."""
        pieces = (each.split(per_pass(len(self.y), self.y)) for each in (weights, scale))
        counts = torch.cat(list(map(self._histogram, *pieces)))
        rows = torch.arange(len(weights), device=winner.device)
        of_winner = counts[rows, winner]
        counts[rows, winner] = 0
        of_others = counts.sum(1)
        as_winner, as_rival, as_neither = self.summands
        shared = of_winner @ as_winner + of_others @ as_neither + shift[:, None] * self.ts
        by_t: Tensor = (counts @ (as_rival - as_neither)).add_(shared[:, None])
        bounds, best = by_t.min(2)
        bounds.clamp_(max=0)[rows, winner] = -torch.inf  # L(0) = 0

        rough = bounds.clone()
        for _ in range(MOST_REFINED):
            nearest, rivals = rough.max(1)
            if not len(row := (nearest > bounds.amax(1) - NEAR).nonzero()[:, 0]):
                break
            rival = rivals[row]
            of_rival = counts[row, rival]
            grid = self._on_grid(of_winner[row], of_rival, of_others[row] - of_rival)
            t, estimate = _minimise(grid, self.ts[best[row, rival]])
            pairs = (each.split(per_pass(len(self.y), row)) for each in (row, rival, t, estimate))
            bounds[row, rival] = torch.cat(
                [
                    self._exact(weights[at].div_(scale[at, None]), winner[at], shift[at], *others)
                    for at, *others in zip(*pairs, strict=True)
                ]
            )
            rough[row, rival] = -torch.inf
        return bounds

    def _histogram(self, weights: Tensor, scale: Tensor) -> Tensor:
        """Split each weight between its two nearest nodes. By convexity in a, L can only grow."""
        half = (NODES - 1) / 2
        position = (weights / (scale[:, None] / half)).add_(half)
        left = position.long().clamp_(max=NODES - 2)
        share = position.sub_(left)
        cell = left.add_(self.y, alpha=NODES)
        size = (len(weights), self.n_classes * NODES)
        moved = weights.new_zeros(size).scatter_add_(1, cell, share)
        counts = weights.new_zeros(size).scatter_add_(1, cell, weights.new_ones(()).expand_as(cell))
        counts.sub_(moved)[:, 1:] += moved[:, :-1]
        return counts.view(len(weights), -1, NODES)

    def _on_grid(self, *counts: Tensor) -> Terms:
        c, o, rest = self.chances.repeat_interleave(NODES, 0).T[:, None]
        return Terms(self.nodes.repeat(1, 3), c, o, rest, torch.cat(counts, 1))

    def _exact(
        self, a: Tensor, winner: Tensor, shift: Tensor, rival: Tensor, t: Tensor, estimate: Tensor
    ) -> Tensor:
        """Return the bound at the grid's best t, or at a better one if the grid was too coarse."""
        is_winner, is_rival = self.y == winner[:, None], self.y == rival[:, None]
        up = (a * t[:, None]).exp_()
        down = up.reciprocal()
        # A label is each class with chance `move`, and its true one with `keep - move` more.
        own = torch.where(is_winner, down, up.where(is_rival, 1)).mul_(self.keep - self.move)
        value = own.add_(up.add_(down).add_(self.n_classes - 2), alpha=self.move).log_().sum(1)
        # Where the grid errs by e, its t costs about e^2 / |L|.
        coarse = ((estimate - value).square() > GOOD_ENOUGH * value.abs()) | (value > -1)
        if coarse.any():
            is_winner, is_rival, t = is_winner[coarse], is_rival[coarse], t.clone()
            columns = (
                torch.where(is_winner, c, torch.where(is_rival, o, n)) for c, o, n in self.chances.T
            )
            t[coarse], value[coarse] = _minimise(Terms(a[coarse], *columns), t[coarse])
        return value + t * shift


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
