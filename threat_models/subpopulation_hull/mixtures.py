"""Sets of mixtures around a base mixture. Each is the base alone at budget 0, and grows."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import logsumexp, rel_entr, softmax

from harness import InputError, Kind, NamedKeys, suggest

Floats = NDArray[np.float64]
ROUNDING = 1e-9
FARTHEST = 50.0  # KL divergence: -ln of a weight that no data set gives

Share = Annotated[float, Field(ge=0, le=1)]
Limit = Annotated[Share | dict[str, Share], NamedKeys]  # for every group, or by name


def by_group(values: dict[str, float], names: list[str], rest: float, *at: str) -> Floats:
    for name in values.keys() - set(names):
        raise InputError(f"there is no group '{name}'. {suggest(name, names)}", *at, name)
    return np.array([values.get(name, rest) for name in names], dtype=float)


class Mixtures(Kind, family="set of mixtures"):
    budget_label: ClassVar[str]
    largest_budget: ClassVar[float] = 1

    @abstractmethod
    def around(self, base: Floats, budget: float, names: list[str]) -> "Region": ...

    def needed(self, base: Floats, mixture: Floats, names: list[str]) -> float:
        """The least budget whose set holds the mixture, by bisection."""
        low, high = 0.0, min(self.largest_budget, FARTHEST)
        if mixture not in self.around(base, high, names):
            return math.inf
        for _ in range(30):
            middle = (low + high) / 2
            inside = mixture in self.around(base, middle, names)
            low, high = (low, middle) if inside else (middle, high)
        return high


class Region:
    """A set of mixtures. Risk is linear in the mixture, so bounds on the groups bound the set."""

    @abstractmethod
    def worst(self, risk: Floats) -> Floats:
        """Returns a member that maximises mixture @ risk."""

    @abstractmethod
    def excess(self, mixture: Floats) -> float:
        """Returns a positive number if a point of the simplex lies outside the set."""

    def bound(self, risk: Floats) -> float:
        return float(self.worst(risk) @ risk)

    def __contains__(self, mixture: Floats) -> bool:
        return max(-mixture.min(), abs(mixture.sum() - 1), self.excess(mixture)) <= ROUNDING


def _fill(amount: float, room: Floats, order: Floats) -> Floats:
    """Fills each group's room in turn, the lowest `order` first, until the amount is used."""
    turn = np.argsort(order, kind="stable")
    filled = np.empty_like(room)
    filled[turn] = np.clip(amount - (np.cumsum(room[turn]) - room[turn]), 0, room[turn])
    return filled


class Between(Region):
    def __init__(self, low: Floats, high: Floats) -> None:
        self.low, self.high = low, np.minimum(high, 1)

    def worst(self, risk: Floats) -> Floats:
        return self.low + _fill(1 - self.low.sum(), self.high - self.low, -risk)

    def excess(self, mixture: Floats) -> float:
        return float(np.maximum(self.low - mixture, mixture - self.high).max())


class Simplex(Mixtures, kind="simplex"):
    """A share t of the population is replaced by any mixture of the groups; at t = 1, all of it."""

    budget_label = "share replaced"

    def around(self, base: Floats, budget: float, names: list[str]) -> Region:
        return Between((1 - budget) * base, np.ones_like(base))


class Box(Mixtures, kind="box"):
    """Each group's weight moves up to a share t of the way from the base to its declared limits."""

    budget_label = "reach of the box"

    low: Limit = 0.0
    """The least weight of a group: one number for all, or by name, with 0 for the rest."""
    high: Limit = 1.0
    """The largest weight of a group: one number for all, or by name, with 1 for the rest."""

    def around(self, base: Floats, budget: float, names: list[str]) -> Region:
        low, high = (
            by_group(limit, names, rest, "set", key)
            if isinstance(limit, dict)
            else np.full_like(base, limit)
            for key, limit, rest in (("low", self.low, 0), ("high", self.high, 1))
        )
        for g in np.flatnonzero((base < low - ROUNDING) | (base > high + ROUNDING)):
            raise InputError(
                f"the base mixture gives '{names[g]}' {base[g]:.4g}, outside the box's "
                f"{low[g]:g} to {high[g]:g}. Widen the box, or declare a 'base' within it.",
                "set",
            )
        return Between(base + budget * (low - base), base + budget * (high - base))


class Cvar(Mixtures, kind="cvar"):
    """Up to a share t of the population is removed, evenly within a group: CVaR at level 1 - t."""

    budget_label = "share removed"

    def around(self, base: Floats, budget: float, names: list[str]) -> Region:
        high = base / (1 - budget) if budget < 1 else (base > 0).astype(float)
        return Between(np.zeros_like(base), high)


class TotalVariation(Mixtures, kind="total_variation"):
    """Up to t of the base mixture's weight moves to other groups."""

    budget_label = "total variation"

    def around(self, base: Floats, budget: float, names: list[str]) -> Region:
        return Moved(base, budget)


class Moved(Region):
    def __init__(self, base: Floats, most: float) -> None:
        self.base, self.most = base, most

    def worst(self, risk: Floats) -> Floats:
        taken = _fill(self.most, self.base, risk)
        mixture = self.base - taken
        mixture[risk.argmax()] += taken.sum()
        return mixture

    def excess(self, mixture: Floats) -> float:
        return float(np.abs(mixture - self.base).sum() / 2 - self.most)


class Kl(Mixtures, kind="kl"):
    """Any mixture within a Kullback-Leibler divergence t of the base."""

    budget_label = "KL divergence"
    largest_budget = math.inf

    def around(self, base: Floats, budget: float, names: list[str]) -> Region:
        return Tilted(base, budget) if budget else Between(base, base)


class Tilted(Region):
    """A KL ball. Its worst member is proportional to base exp(b risk), for b at the boundary."""

    def __init__(self, base: Floats, most: float) -> None:
        self.base, self.most = base, most
        self.log_base = np.log(base, where=base > 0, out=np.full_like(base, -np.inf))

    def worst(self, risk: Floats) -> Floats:
        return self._tilt(risk, self._strength(risk))

    def bound(self, risk: Floats) -> float:
        """Bounds the risk by (t + ln E exp(b risk)) / b, valid at any b > 0 (Donsker-Varadhan).

        So its soundness does not rest on the search for b. A tiny b would magnify rounding.
        """
        top, b = risk[self.base > 0].max(), max(self._strength(risk), 1e-5)
        return float(top + min((self.most + logsumexp(self.log_base + b * (risk - top))) / b, 0))

    def excess(self, mixture: Floats) -> float:
        return float(rel_entr(mixture, self.base).sum() - self.most)

    def _tilt(self, risk: Floats, strength: float) -> Floats:
        mixture: Floats = softmax(self.log_base + strength * (risk - risk[self.base > 0].max()))
        return mixture

    def _strength(self, risk: Floats) -> float:
        low, high = 1e-12, 1e12
        for _ in range(60):
            middle = math.sqrt(low * high)
            inside = self.excess(self._tilt(risk, middle)) <= 0
            low, high = (middle, high) if inside else (low, middle)
        return low
