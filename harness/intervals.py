"""Two-sided 95% intervals for the error of having a finite test set."""

import numpy as np
from scipy.special import bdtr

from harness.proportions import lower_bound, upper_bound

TAIL = 0.025


def clopper_pearson(hits: float, trials: int) -> tuple[float, float]:
    return float(lower_bound(hits, trials, TAIL)), float(upper_bound(hits, trials, TAIL))


def median_ranks(count: int) -> tuple[int, int] | None:
    """The two positions in a sorted sample that enclose the median, if it is large enough."""
    outside = int((bdtr(np.arange(count), count, 0.5) < TAIL).sum())
    return (outside - 1, count - outside) if outside else None
