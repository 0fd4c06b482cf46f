"""One-sided Clopper-Pearson bounds on a probability, from a count of hits."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainccinv, betaincinv

Floats = NDArray[np.float64]


def lower_bound(hits: float | Floats, draws: float | Floats, alpha: float | Floats) -> Floats:
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), draws - hits + 1, alpha), 0)


def upper_bound(hits: float | Floats, draws: float | Floats, alpha: float | Floats) -> Floats:
    return np.where(hits < draws, betainccinv(hits + 1, np.maximum(draws - hits, 1e-9), alpha), 1)
