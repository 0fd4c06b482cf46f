"""Ways to sum up certified radii in one number. A wrong answer's radius is minus infinity."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harness.results.records import MEAN_CERTIFIED, MEDIAN, WORST_CLASS, Figure
from harness.utils.intervals import clopper_pearson, median_ranks


def median_radius(radius: NDArray[np.float64]) -> Figure:
    """The largest budget at which half of all examples are right and certified, if any is."""
    falling = np.sort(radius)[::-1]
    median = float(falling[(len(falling) - 1) // 2])
    if median < 0:
        return Figure(name=MEDIAN, unit="budget", value=None)
    interval = None
    if ranks := median_ranks(len(falling)):
        interval = (max(float(falling[ranks[1]]), 0), float(falling[ranks[0]]))
    return Figure(name=MEDIAN, unit="budget", value=median, interval=interval)


def mean_certified(radius: NDArray[np.float64], budgets: Sequence[float]) -> Figure:
    """Certified accuracy, averaged over the budgets. Stopping early at them hardly changes it."""
    share = float((radius[:, None] >= np.array(budgets)).mean())
    # As wide as a proportion's, whose variance is the largest for that mean in [0, 1].
    interval = clopper_pearson(share * len(radius), len(radius))
    return Figure(name=MEAN_CERTIFIED, unit="share", value=share, interval=interval)


def worst_class(
    radius: NDArray[np.float64],
    labels: NDArray[np.int64],
    names: Sequence[str],
    budgets: Sequence[float],
) -> Figure:
    """The least mean certified accuracy of any class."""
    figures = {int(c): mean_certified(radius[labels == c], budgets) for c in np.unique(labels)}
    worst = min(figures, key=lambda label: figures[label].value or 0)
    return figures[worst].model_copy(update={"name": WORST_CLASS, "note": names[worst]})


def average_radius(radius: NDArray[np.float64]) -> Figure:
    """The ACR of Zhai et al., 2020: a wrong answer counts as 0."""
    return Figure(name="Average radius", unit="budget", value=float(radius.clip(min=0).mean()))
