"""Each environment's moments, for two classes: exact in a population, else estimated."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Method, Task


@dataclass(frozen=True)
class Moments:
    """Where the classes mirror each other, these are the mean and covariance of y x."""

    mean: Tensor  # half the step from class 0 to class 1, by environment
    covariance: Tensor  # within a class
    sizes: list[float]  # effective sample sizes; infinite for a population
    centre: Tensor  # between the classes, over all environments
    log_odds: float

    @classmethod
    def of(cls, train: Data) -> Self:
        if population := train.population:
            means, covariance, prior = population.mean, population.covariance, population.prior
            sizes = [math.inf] * len(means)
        else:
            assert train.group is not None
            x, groups = train.x.flatten(1).double(), train.group.unique()
            cells = [[x[(train.group == g) & (train.y == y)] for y in (0, 1)] for g in groups]
            if not all(len(cell) for pair in cells for cell in pair):
                raise ValueError("every training group needs examples of both classes")
            means = torch.stack([torch.stack([cell.mean(0) for cell in pair]) for pair in cells])
            centred = [torch.cat([cell - cell.mean(0) for cell in pair]) for pair in cells]
            covariance = torch.stack([rows.T @ rows / len(rows) for rows in centred])
            prior = train.y.bincount().double()
            sizes = [4 / (1 / len(first) + 1 / len(second)) for first, second in cells]
        half_step = (means[:, 1] - means[:, 0]) / 2
        return cls(half_step, covariance, sizes, means.mean((0, 1)), math.log(prior[1] / prior[0]))


class Subspace(Method):
    takes_population = True

    example: ClassVar = {"invariant": 3}

    invariant: PositiveInt
    """The dimension of the invariant features, which must be known."""

    def check(self, task: Task) -> None:
        if task.n_classes != 2 or task.n_groups < 2:
            raise ValueError("it needs two classes, and two or more training groups.")

    def moments(self, train: Data) -> Moments:
        moments = Moments.of(train)
        if self.invariant > (width := len(moments.centre)):
            raise ValueError(f"invariant = {self.invariant} is more than the {width} inputs")
        return moments


def whitening(covariance: Tensor) -> Tensor:
    """Return U with U' C U = I, dropping the directions of zero variance."""
    spread, axes = torch.linalg.eigh(covariance)
    varies = spread > 1e-12 * spread[-1]
    basis: Tensor = axes[:, varies] * spread[varies].rsqrt()
    return basis
