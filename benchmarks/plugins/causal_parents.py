"""Finders of causal parents. Each sound one is followed by its false variations."""

from itertools import combinations

import numpy as np
from scipy.special import fdtrc
from torch import Tensor

from harness.threat_models import ParentFinder, Parents


def squares(design: np.ndarray, y: np.ndarray) -> float:
    return float(np.square(y - design @ np.linalg.lstsq(design, y, rcond=None)[0]).sum())


class Intercepts(ParentFinder):
    """The variables in every set whose regression has one intercept, by an exact F-test."""

    def level(self, alpha: float) -> float:
        return alpha

    def combined(self, accepted: dict[frozenset[int], float]) -> frozenset[int]:
        return frozenset.intersection(*accepted)

    def sizes(self, others: int) -> range:
        return range(others + 1)

    def parents(self, x: Tensor, group: Tensor, target: int, alpha: float) -> Parents:
        table, where = x.double().numpy(), group.numpy()
        y, dummies = table[:, target], where[:, None] == np.unique(where)
        others, accepted = [c for c in range(table.shape[1]) if c != target], {}
        for size in self.sizes(len(others)):
            for chosen in combinations(others, size):
                one = squares(np.column_stack([table[:, chosen], np.ones(len(y))]), y)
                many = squares(np.column_stack([table[:, chosen], dummies]), y)
                added, left = dummies.shape[1] - 1, len(y) - size - dummies.shape[1]
                p_value = fdtrc(added, left, max(one - many, 0) / added / many * left)
                if p_value > self.level(alpha):
                    accepted[frozenset(chosen)] = p_value
        return Parents(self.combined(accepted) if accepted else None)


class Cautious(Intercepts):
    """Tests at a thousandth of alpha."""

    def level(self, alpha: float) -> float:
        return alpha / 1000


class BestSet(Intercepts):
    """Names the set with the largest p-value."""

    def combined(self, accepted: dict[frozenset[int], float]) -> frozenset[int]:
        return max(accepted, key=accepted.__getitem__)


class SmallestSet(Intercepts):
    """Stops at the first set that is accepted."""

    def combined(self, accepted: dict[frozenset[int], float]) -> frozenset[int]:
        return next(iter(accepted))


class SingleVariables(Intercepts):
    """Saves time by trying no set of more than one variable."""

    def sizes(self, others: int) -> range:
        return range(2)


class FixedLevel(Intercepts):
    """Always tests at 10%."""

    def level(self, alpha: float) -> float:
        return 0.1
