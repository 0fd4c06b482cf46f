"""The attack that sees only labels.

Like HopSkipJump (Chen, Jordan and Wainwright, 2020) it bisects to the boundary, estimates the
normal there and turns towards it. Near a boundary point p, the boundary is w'd = 1. Given an
estimate v with v'p = 1, the label at p + t (e - (v'e) p) is the sign of (w - v)'e. So each query
corrects the estimate along one axis e, and queries go to the axes where it has been most wrong.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from harness.threat_models.ball.rays import EUCLIDEAN, Ray

length, unit = EUCLIDEAN.length, EUCLIDEAN.unit

BLOCK = 32  # axes that are corrected together
SIZES = (0.003, 3.0)  # the least and the largest correction, over the length of the normal
HALVINGS = 5  # of that range, on a log scale
LEFT_OVER = 1 - 2 / math.pi  # of a Gaussian error's variance, once its sign is known
WORTH_A_TURN = 1.1  # how much nearer the estimate must put the boundary
TURNS = (1.0, 0.5, 0.25)  # shares of the way to the normal, the boldest first
RESERVE = 20  # queries for the last turn
PER_START = 500  # queries, or half of those left if that is more
ROUGH = 0.03  # the precision at which starts are compared


class OutOfQueriesError(Exception):
    pass


class LabelsOnly:
    """All changes are flat vectors."""

    def __init__(
        self, fooled: Callable[[Tensor], Tensor], queries: int, axes: Tensor, spread: float
    ) -> None:
        """`fooled` says of each change in a batch whether it yields another class. `axes` are
        orthonormal rows, the likeliest first. `spread` is t over the distance to the boundary.
        """
        self.fooled, self.left, self.axes, self.spread = fooled, queries, axes, spread
        # Finer than a step moves along the normal, or all steps would land on one side.
        self.precision = 0.1 * spread / math.sqrt(axes.shape[1])
        self.best: Ray | None = None

    def attack(self, groups: Sequence[Tensor]) -> Ray | None:
        """Each group has rows of changes that may well yield one and the same rival class."""
        with suppress(OutOfQueriesError):
            starts = [(ray, group) for group in groups if (ray := self._start(group))]
            for ray, group in sorted(starts, key=lambda start: start[0].reach):
                self._descend(ray, group, keep=max(min(self.left // 2, self.left - PER_START), 0))
        return self.best

    def _ask(self, changes: Tensor) -> Tensor:
        self.left -= len(changes)
        if self.left < 0:
            raise OutOfQueriesError
        return self.fooled(changes)

    def _fools(self, change: Tensor) -> bool:
        return bool(self._ask(change[None]))

    def _boundary(self, ray: Ray, precision: float) -> Ray | None:
        found = ray.shorten(self._fools, precision)
        if found and (self.best is None or found.reach < self.best.reach):
            self.best = found
        return found

    def _start(self, group: Tensor) -> Ray | None:
        """The group's nearest boundary point, unless it is far behind the best so far."""
        nearest = None
        for ray in (Ray.along(change) for change in group if 0 < length(change) < math.inf):
            if self.best:
                limit = nearest.reach / (1 + ROUGH) if nearest else 1.2 * self.best.reach
                if not self._fools(limit * ray.direction):
                    continue
                ray = Ray(ray.direction, limit)
            nearest = self._boundary(ray, ROUGH) or nearest
        return nearest

    def _descend(self, start: Ray, hints: Tensor, keep: int) -> None:
        """Corrects the normal and turns to it, while that gains and over `keep` queries remain."""
        if not (ray := self._boundary(start, self.precision)):
            return
        size = min(max(BLOCK, self.left // 40), max(self.left // 4, 1))
        blocks = [*hints.split(1), *self.axes.split(size)]
        # What a block is expected to add to the normal's squared length, for each query.
        gains = [math.inf] * (len(hints) + 1) + [0.0] * (len(blocks) - len(hints) - 1)
        normal, reached = ray.direction, len(hints)
        while max(gains) > SIZES[0] ** 2 / size:
            block = gains.index(max(gains))
            queries = len(blocks[block]) + HALVINGS
            if self.left - queries < keep + RESERVE:
                break
            correction = self._correction(ray, normal, blocks[block])
            gain = (length(correction) / length(normal)) ** 2 / queries
            normal, gains[block] = normal + correction, LEFT_OVER * gain
            if block == reached < len(blocks) - 1:
                reached += 1
                gains[reached] = max(gain, 1.1 * SIZES[0] ** 2 / size)
            if length(normal) > WORTH_A_TURN:
                if not (turned := self._turn(ray, normal)):
                    return
                ray, normal = turned, turned.direction
        self._turn(ray, normal)

    def _correction(self, ray: Ray, normal: Tensor, axes: Tensor) -> Tensor:
        """Finds the error's sign along each axis, then bisects for its size along their sum."""

        def too_low(steps: Tensor, estimates: Tensor) -> Tensor:
            tangents = steps - estimates[:, None] * ray.direction
            return self._ask(ray.reach * (ray.direction + self.spread * tangents))

        axes = torch.nn.functional.normalize(axes - (axes @ ray.direction)[:, None] * ray.direction)
        step = (2 * too_low(axes, axes @ normal).to(axes) - 1) @ axes
        step = torch.nn.functional.normalize(step - (step @ ray.direction) * ray.direction, dim=0)
        low, high = SIZES
        for _ in range(HALVINGS):
            middle = math.sqrt(low * high)
            short = too_low(step[None], step[None] @ normal + middle)
            low, high = (middle, high) if short else (low, middle)
        return step * (math.sqrt(low * high) if low > SIZES[0] else 0)

    def _turn(self, ray: Ray, normal: Tensor) -> Ray | None:
        for share in TURNS:
            direction = unit(torch.lerp(ray.direction, normal, share))
            if self._fools(ray.reach * direction):
                expected = Ray(direction, ray.reach / float(direction @ normal))
                return self._boundary(expected, self.precision)
        return None
