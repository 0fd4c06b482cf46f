"""The shifts δ of the mean of z = (x, y) with δδ' ⪯ γS, where S is the environments' covariance."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from scipy.special import chdtrc, fdtrc
from torch import Tensor

from harness import Split, as_float

LEVEL = 1e-3  # of the tests that a direction is no noise
RIDGE = 1e-10  # of a column's variance, so that collinear columns can be whitened
ROUNDING = 1e-9  # of its mean, so that a constant column's rounding errors are not


def joined(split: Split) -> Tensor:
    return torch.cat([as_float(split.x).flatten(1).double(), split.y.double()[:, None]], 1)


def _offsets(z: Tensor, group: Tensor, n_groups: int) -> Tensor:
    """Each group's mean, less that of all rows. It is 0 for a group with no rows."""
    sums = z.new_zeros(n_groups, z.shape[1]).index_add(0, group, z - z.mean(0))
    return sums / group.bincount(minlength=n_groups).clamp(min=1)[:, None]


@dataclass(frozen=True)
class Ellipsoid:
    rows: Tensor  # held out, each less its environment's offset in the training set
    whitener: Tensor  # of the covariance within environments, onto the axes of S
    spreads: Tensor  # of S along the first of those axes. Along the rest it is 0.

    @classmethod
    def of(cls, train: Split, held: Split, n_groups: int) -> Self:
        """S is estimated on the held-out rows, so that no method can fit its noise."""
        assert train.group is not None and held.group is not None
        z = joined(held)
        between = _offsets(z, held.group, n_groups)[held.group]
        within = z - z.mean(0) - between
        ridge = (RIDGE * z.var(0) + (ROUNDING * z.mean(0)).square()).clamp(min=1e-24).diag()
        whitener = torch.linalg.inv(torch.linalg.cholesky(within.T @ within / len(z) + ridge)).T
        spreads, axes = torch.linalg.eigh((between @ whitener).T @ (between @ whitener) / len(z))
        spreads, axes = spreads.flip(0), axes.flip(1)
        # The target's noise would need a huge budget along a direction that is itself noise. Past
        # the true rank r, Bartlett's statistic of the remaining spreads is chi-squared.
        contrasts, rank = len(held.group.unique()) - 1, 0
        weight = max(len(z) - 1 - (len(spreads) + contrasts + 1) / 2, 0)
        while rank < min(contrasts, len(spreads)):
            statistic = weight * float(spreads[rank:].clamp(min=0).log1p().sum())
            if chdtrc((contrasts - rank) * (len(spreads) - rank), statistic) > LEVEL:
                break
            rank += 1
        rows = z - _offsets(joined(train), train.group, n_groups)[held.group]
        return cls(rows, whitener @ axes, spreads[:rank])

    @property
    def root(self) -> Tensor:
        """S = root root'. The set at budget γ is √γ root u, for all ‖u‖ ≤ 1."""
        axes: Tensor = torch.linalg.inv(self.whitener).T[:, : len(self.spreads)]
        return axes * self.spreads.sqrt()

    def coordinates(self, z: Tensor) -> Tensor:
        return (z - self.rows.mean(0)) @ self.whitener

    def needed(self, target: Tensor) -> float:
        """δ'S⁺δ for the mean of these coordinates, or infinity if it is clearly off S's axes."""
        rank, mean = len(self.spreads), target.mean(0)
        budget = float((mean[:rank].square() / self.spreads).sum())
        rest, n = len(mean) - rank, len(target)
        if not 0 < rest < n:
            return budget
        # The axes of S are tilted by noise too, and that grows with the length of the shift.
        noise = target[:, rank:].T.cov().reshape(rest, rest) / len(target)
        noise = noise + (1 + budget) / len(self.rows) * torch.eye(rest)
        distance = float(mean[rank:] @ torch.linalg.pinv(noise, hermitian=True) @ mean[rank:])
        chance = fdtrc(rest, n - rest, distance * (n - rest) / (rest * (n - 1)))  # Hotelling's T²
        return math.inf if chance < LEVEL else budget
