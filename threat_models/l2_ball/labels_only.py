"""The attack that sees only labels (after HopSkipJump: Chen, Jordan and Wainwright, 2020).

It bisects along lines to inputs of other classes. At the nearest boundary point it estimates the
normal, as the mean of random steps signed by their labels, and turns towards it.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from harness.threat_models.l2_ball.rays import Ray, length, unit

ROUNDS = 8
BATCH = 100
SPREAD = 0.5  # of the random steps, over the distance to the boundary
TURNS = (1.0, 0.5, 0.25)  # shares of the way to the normal, the boldest first


class OutOfQueriesError(Exception):
    pass


class LabelsOnly:
    def __init__(self, fooled: Callable[[Tensor], Tensor], queries: int) -> None:
        """`fooled` says of each change in a batch whether it yields another class."""
        self.fooled, self.left = fooled, queries
        self.best: Ray | None = None

    def attack(self, starts: Tensor) -> Ray | None:
        with suppress(OutOfQueriesError):
            for start in starts:
                if length(start):
                    self._improve(Ray.along(start))
            normal = torch.zeros_like(starts[0])
            for rounds_left in range(ROUNDS, 0, -1):
                if self.best is None:
                    break
                # One share is kept back, for the bisections.
                normal += self._normal(self.best, self.left // (rounds_left + 1))
                if length(normal):
                    self._turn(self.best, unit(normal))
        return self.best

    def _ask(self, changes: Tensor) -> Tensor:
        self.left -= len(changes)
        if self.left < 0:
            raise OutOfQueriesError
        return self.fooled(changes)

    def _improve(self, ray: Ray) -> bool:
        def fools(change: Tensor) -> bool:
            return bool(self._ask(change[None]))

        if self.best:
            ray = Ray(ray.direction, min(ray.reach, self.best.reach))
        if not fools(ray.reach * ray.direction):
            return False
        # Finer than the random steps move along the normal, or they would all land on one side.
        precision = 0.2 * SPREAD / math.sqrt(ray.direction.numel())
        shorter = ray.shortened(fools, precision)
        if shorter and (self.best is None or shorter.reach <= self.best.reach):
            self.best = shorter
        return True

    def _normal(self, ray: Ray, count: int) -> Tensor:
        total = torch.zeros_like(ray.direction)
        for _ in range(0, count, BATCH):
            steps = torch.randn(min(BATCH, count), *total.shape).to(total)
            count -= len(steps)
            changes = ray.reach * (ray.direction + SPREAD / math.sqrt(total.numel()) * steps)
            signs = self._ask(changes).to(total)
            total += torch.tensordot(signs - signs.mean(), steps, 1)
        return total

    def _turn(self, ray: Ray, normal: Tensor) -> None:
        for share in TURNS:
            direction = torch.lerp(ray.direction, normal, share)
            if length(direction) and self._improve(Ray(unit(direction), ray.reach)):
                return
