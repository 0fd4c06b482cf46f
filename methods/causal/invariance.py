"""Tests that a regression is the same in one environment as in the rest, for every subset."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtr, fdtrc, stdtr

Floats = NDArray[np.float64]

EXACT_FIT = 1e-12  # a residual variance below it is rounding


@dataclass(frozen=True)
class Fits:
    """Least squares of the target on each subset of the columns and an intercept."""

    rows: Floats
    residual: Floats  # of each subset, as a combination of the columns
    rank: Floats

    @classmethod
    def on(cls, rows: Floats, subsets: Floats, target: int) -> Self:
        deviation = np.where(rows.std(0) > EXACT_FIT, rows.std(0), np.inf)
        gram = np.cov((rows / deviation).T, bias=True)
        spread, axes = np.linalg.eigh(subsets[:, :, None] * gram * subsets[:, None])
        kept = spread > EXACT_FIT
        along = np.einsum("sij,si->sj", axes, subsets * gram[target])
        along /= np.where(kept, spread, np.inf)
        residual = -np.einsum("sij,sj->si", axes, along) * rows[:, target].std() / deviation
        residual[:, target] = 1
        return cls(rows, residual, kept.sum(1) + 1)

    def variance(self, rows: Floats) -> Floats:
        """Return the variance (divisor n) of these fits' residuals on the given rows."""
        variance: Floats = ((self.residual @ np.cov(rows.T, bias=True)) * self.residual).sum(1)
        return np.maximum(variance, EXACT_FIT)

    @property
    def squares(self) -> Floats:
        return len(self.rows) * self.variance(self.rows)

    @property
    def freedom(self) -> Floats:
        return len(self.rows) - self.rank


Fitter = Callable[[Floats], Fits]
Test = Callable[[Fits, Fitter, Floats, Floats], list[Floats]]


def by_coefficients(pooled: Fits, fit: Fitter, inside: Floats, outside: Floats) -> list[Floats]:
    """Run Chow's test (1960) and an F-test of the variances, both exact under Gaussian noise."""
    # A test with no degrees of freedom gives NaN.
    own, rest = fit(inside), fit(outside)
    apart, freedom = own.squares + rest.squares, own.freedom + rest.freedom
    saved = np.where(pooled.freedom > freedom, pooled.freedom - freedom, np.nan)
    gain = np.maximum(pooled.squares - apart, 0) / saved / apart * freedom
    ratio = own.squares * rest.freedom / (rest.squares * np.where(own.freedom, own.freedom, np.nan))
    chow = np.asarray(fdtrc(saved, freedom, gain), np.float64)
    return [chow, _two_sided(own.freedom, rest.freedom, ratio)]


def by_residuals(pooled: Fits, fit: Fitter, inside: Floats, outside: Floats) -> list[Floats]:
    """Welch's t-test and an F-test on the pooled fit's residuals, as if they were the noise."""
    n, m = len(inside), len(outside)
    a, b = pooled.variance(inside) / (n - 1), pooled.variance(outside) / (m - 1)
    step = np.abs(pooled.residual @ (inside.mean(0) - outside.mean(0)))
    freedom = (a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1))
    return [2 * stdtr(freedom, -step / np.sqrt(a + b)), _two_sided(n - 1, m - 1, a * n / (b * m))]


def _two_sided(first: Floats | int, second: Floats | int, ratio: Floats) -> Floats:
    return 2 * np.minimum(fdtr(first, second, ratio), fdtrc(first, second, ratio))


def invariance(
    x: Floats, group: NDArray[np.int64], target: int, test: Test
) -> dict[tuple[int, ...], float]:
    """Return each subset's p-value, Bonferroni-corrected for two tests per environment."""
    x = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    choices = ((0.0,) if column == target else (0.0, 1.0) for column in range(x.shape[1]))
    subsets = np.array(list(product(*choices)))

    def fit(rows: Floats) -> Fits:
        return Fits.on(rows, subsets, target)

    pooled = fit(x)
    tests = [p for g in np.unique(group) for p in test(pooled, fit, x[group == g], x[group != g])]
    p_values = np.minimum(len(tests) * np.nan_to_num(tests, nan=1).min(0), 1)
    names = (tuple(np.flatnonzero(subset).tolist()) for subset in subsets)
    return dict(zip(names, p_values.tolist(), strict=True))
