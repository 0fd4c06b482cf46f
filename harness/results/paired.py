"""Paired tests: whether two rows differ by more than chance, on the same test examples.

An interval is at 95%. It allows for the sample of test examples and, if there are several, for
the sample of seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

from harness.results.records import Interval
from harness.utils.intervals import TAIL, Floats

Z = float(ndtri(1 - TAIL))


@dataclass(frozen=True)
class Difference:
    """The first row's figure minus the second's."""

    value: float
    interval: Interval
    p_value: float | None = None

    @property
    def significant(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


@dataclass(frozen=True, eq=False)
class Answers:
    """How a row did on each test example. Both arrays have a line per seed."""

    index: NDArray[np.int64]
    radius: Floats  # minus infinity for a wrong answer, and NaN for a right one with no radius

    @classmethod
    def of(cls, seeds: Sequence[pd.DataFrame | None]) -> Self | None:
        """From each seed's outcomes, if all have some and are of equally many examples."""
        tables = [table.sort_values("index") for table in seeds if table is not None]
        if len(tables) < len(seeds) or len(set(map(len, tables))) != 1:
            return None
        radii = [t["certified_radius"].where(t["correct"], -np.inf) for t in tables]
        return cls(np.stack([t["index"] for t in tables]), np.stack(radii).astype(float))

    def pairs_with(self, other: "Answers") -> bool:
        """Tells whether both are of the same examples. One seed pairs with each of several."""
        (seeds, n), (other_seeds, other_n) = self.index.shape, other.index.shape
        alike = n == other_n and (seeds == other_seeds or 1 in (seeds, other_seeds))
        return alike and bool((self.index == other.index).all())

    @property
    def correct(self) -> Floats:
        return (~np.isneginf(self.radius)).astype(float)

    def certified(self, *budgets: float) -> Floats:
        """The share of these budgets at which each example is right and certified."""
        return np.asarray(np.mean([self.radius >= budget for budget in budgets], axis=0))


def seed_factor(count: int) -> float:
    """Times the standard deviation of `count` values, it is half of Student's interval."""
    return float(stdtrit(count - 1, 1 - TAIL)) / math.sqrt(count) if count > 1 else 0


def seed_margin(values: Floats) -> float:
    return seed_factor(len(values)) * float(values.std(ddof=1)) if len(values) > 1 else 0


def of_means(first: Floats, second: Floats) -> Difference:
    """Compares the means of two arrays of shares, by seed and example.

    This is the adjusted Wald interval of Bonett and Price (2012), which adds one example in each
    row's favour. On right and wrong answers it agrees closely with McNemar's exact test.
    """
    by_seed = first - second
    padded = np.append(by_seed.mean(0), [1, -1])
    margin = math.hypot(Z * padded.std() / math.sqrt(len(padded)), seed_margin(by_seed.mean(1)))
    centre = float(padded.mean())
    p_value = 2 * float(ndtr(-Z * abs(centre) / margin))
    return Difference(float(by_seed.mean()), (centre - margin, centre + margin), p_value)


def of_bounds(first: Floats, second: Floats, *margins: float) -> Difference:
    """Compares two figures by seed, where no example can be paired. Each has a sampling margin."""
    by_seed = first - second
    value, margin = float(by_seed.mean()), math.hypot(*margins, seed_margin(by_seed))
    p_value = 2 * float(ndtr(-Z * abs(value) / margin)) if margin else float(value == 0)
    return Difference(value, (value - margin, value + margin), p_value)
