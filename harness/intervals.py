"""Two-sided 95% intervals for the error of having a finite test set."""

from scipy.stats import beta, binom

TAIL = 0.025


def clopper_pearson(hits: float, trials: int) -> tuple[float, float]:
    low = beta.ppf(TAIL, hits, trials - hits + 1) if hits else 0
    high = beta.isf(TAIL, hits + 1, trials - hits) if hits < trials else 1
    return float(low), float(high)


def median_ranks(count: int) -> tuple[int, int] | None:
    """The two positions in a sorted sample that enclose the median, if it is large enough."""
    outside = int(binom.ppf(TAIL, count, 0.5))
    return (outside - 1, count - outside) if outside else None
