"""Clopper-Pearson bounds on a probability, and 95% intervals for a finite test set."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betainccinv, betaincinv

Floats = NDArray[np.float64]

TAIL = 0.025


def lower_bound(hits: float | Floats, draws: float | Floats, alpha: float | Floats) -> Floats:
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), draws - hits + 1, alpha), 0)


def upper_bound(hits: float | Floats, draws: float | Floats, alpha: float | Floats) -> Floats:
    return np.where(hits < draws, betainccinv(hits + 1, np.maximum(draws - hits, 1e-9), alpha), 1)


def clopper_pearson(hits: float, trials: float) -> tuple[float, float]:
    return float(lower_bound(hits, trials, TAIL)), float(upper_bound(hits, trials, TAIL))


def median_ranks(count: int) -> tuple[int, int] | None:
    """The two positions in a sorted sample that enclose the median, if it is large enough."""
    outside = int((bdtr(np.arange(count), count, 0.5) < TAIL).sum())
    return (outside - 1, count - outside) if outside else None
