"""Turns vote counts into a radius, in units of sigma. A radius of 0 or less certifies nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from harness import lower_bound, upper_bound

Floats = NDArray[np.float64]
BoundName = Literal["cohen", "li", "lecuyer"]

GRID = 1000  # every point of a grid gives a valid radius, so a coarse one only loosens


def cohen(top: Floats, rival: Floats) -> Floats:
    """Cohen, Rosenfeld and Kolter, 2019, Theorem 1. A half-space attains it."""
    return (ndtri(top) - ndtri(rival)) / 2


def li(top: Floats, rival: Floats) -> Floats:
    """Li et al., 2019: the best Rényi order a > 1 of sqrt(-2/a ln(1 - pA - pB + 2 M)), where M is
    the power mean of pA and pB with exponent 1 - a."""
    order = 1 + np.geomspace(1e-4, 1e3, GRID)[:, None]
    power = 1 - order
    mean = np.exp((np.logaddexp(power * np.log(top), power * np.log(rival)) - np.log(2)) / power)
    # Near a tie the terms cancel, so allow for their rounding error.
    divergence = -np.log1p(np.minimum(2 * mean * (1 + 1e-10) - top - rival, 0))
    radius: Floats = np.sqrt(2 / order * divergence).max(0)
    return radius


def lecuyer(top: Floats, rival: Floats) -> Floats:
    """Lecuyer et al., 2019: the best privacy loss 0 < b <= min(1, ln(pA / pB) / 2) of
    b / sqrt(2 ln(1.25 / delta)), where delta = (pA - e^(2b) pB) / (1 + e^b)."""
    loss = np.linspace(0, 1, GRID + 1)[1:, None] * np.minimum(1, np.log(top / rival) / 2)
    delta = np.maximum(top - np.exp(2 * loss) * rival, 0) / (1 + np.exp(loss))
    with np.errstate(divide="ignore"):
        radius: Floats = (loss / np.sqrt(2 * np.log(1.25 / delta))).max(0)
    return radius


BOUNDS: dict[BoundName, Callable[[Floats, Floats], Floats]] = {
    "cohen": cohen,
    "li": li,
    "lecuyer": lecuyer,
}


@dataclass(frozen=True)
class RadiusRule:
    name: BoundName
    two_sided: bool
    n_classes: int

    def radius(
        self, hits: Floats, rival_hits: Floats, draws: float | Floats, alpha: float | Floats
    ) -> Floats:
        """Certify a class chosen on separate draws, given its count and the best rival's."""
        top = lower_bound(hits, draws, alpha / 2 if self.two_sided else alpha)
        rival = 1 - top
        if self.two_sided:  # the other half of alpha is split over the other classes
            each = alpha / 2 / (self.n_classes - 1)
            rival = np.minimum(rival, upper_bound(rival_hits, draws, each))
        radius, ahead = np.zeros(len(top)), top > rival
        radius[ahead] = BOUNDS[self.name](top[ahead], rival[ahead])
        return radius
