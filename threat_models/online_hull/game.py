"""The game's risks, and the interface of a player."""

from abc import abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness import Procedure

Floats = NDArray[np.float64]

# Yields the parameters of each round, and is sent the adversary's mixture in return.
Strategy = Generator[Floats, Floats, None]


@dataclass(frozen=True)
class Game:
    """Group g's risk is R_g(theta) = theta' A_g theta - 2 b_g.theta + 1, with A_g definite."""

    curvature: Floats  # A, of shape (groups, d, d)
    pull: Floats  # b, of shape (groups, d)

    @classmethod
    def least_squares(cls, x: Tensor, y: Tensor, group: Tensor, l2: float) -> Self:
        """Builds R_g = E_g (theta.(x, 1) - y)^2 + l2 |theta without intercept|^2, for y = +-1."""
        x = torch.nn.functional.pad(x.flatten(1).double(), (0, 1), value=1)
        signs = 2 * y.double() - 1
        ridge = l2 * torch.diag(torch.arange(x.shape[1], device=x.device) < x.shape[1] - 1).double()
        parts = [(x[group == g], signs[group == g]) for g in group.unique()]
        curvature = torch.stack([own.T @ own / len(own) + ridge for own, _ in parts])
        pull = torch.stack([target @ own / len(own) for own, target in parts])
        return cls(curvature.numpy(force=True), pull.numpy(force=True))

    @property
    def n_groups(self) -> int:
        return len(self.pull)

    @property
    def size(self) -> int:
        return int(self.pull.shape[1])

    def risks(self, theta: Floats) -> Floats:
        return (self.curvature @ theta - 2 * self.pull) @ theta + 1

    def gradient(self, theta: Floats, mixture: Floats) -> Floats:
        return 2 * mixture @ (self.curvature @ theta - self.pull)

    def leader(self, weights: Floats) -> Floats:
        """Returns the minimiser of weights @ risks: ERM on the groups so weighted."""
        total = (weights @ self.curvature.reshape(self.n_groups, -1)).reshape(self.size, self.size)
        return np.asarray(np.linalg.solve(total, weights @ self.pull), dtype=float)

    def least(self, weights: Floats) -> float:
        """Returns the minimum of weights @ risks."""
        return float(weights.sum() - weights @ self.pull @ self.leader(weights))

    @cached_property
    def minimisers(self) -> Floats:
        return np.stack([self.leader(alone) for alone in np.eye(self.n_groups)])


def shrinkage(horizon: int) -> Floats:
    """Returns c_1 to c_T: c_T = 1 / T and c_(t-1) = c_t + c_t^2 (Takimoto and Warmuth, 2000).

    In the game of the two risks (theta -+ 1)^2, what remains after round t is worth
    c_t S_t^2 + c_(t+1) + ... + c_T, where S_t sums the mixtures' means. So its value is sum(c).
    """
    c = [1 / horizon]
    for _ in range(horizon - 1):
        c.append(c[-1] + c[-1] ** 2)
    return np.array(c[::-1])


class Player(Procedure):
    """A method of `online_hull`."""

    @abstractmethod
    def play(self, game: Game, horizon: int) -> Strategy: ...

    def regret_bound(self, game: Game, horizon: int) -> float | None:
        """Bounds the regret against any adversary, or gives None. Used if the method certifies."""
        return None
