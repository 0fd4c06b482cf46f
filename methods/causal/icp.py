from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtr, fdtrc, stdtr
from torch import Tensor

from harness import Task, register
from harness.threat_models import CausalParents, ParentFinder, Parents

MOST_VARIABLES = 16  # every subset of the others is tested

Floats = NDArray[np.float64]


@register(
    "icp",
    defends=[CausalParents],
    uses=["group_labels"],
    citation="Peters, Bühlmann and Meinshausen, 2016",
)
class Icp(ParentFinder):
    """Invariant causal prediction: the variables shared by every set whose regression leaves the
    same residuals in all environments.
    """

    def check(self, task: Task) -> None:
        if task.raw_shape[0] > MOST_VARIABLES:
            raise ValueError(
                f"it tests every subset of at most {MOST_VARIABLES} variables, and there are "
                f"{task.raw_shape[0]}. Name fewer 'inputs'."
            )

    def parents(self, x: Tensor, group: Tensor, target: int, alpha: float) -> Parents:
        p_values = invariance(x.double().numpy(force=True), group.numpy(force=True), target)
        accepted = [frozenset(subset) for subset, p in p_values.items() if p > alpha]
        found = frozenset.intersection(*accepted) if accepted else None
        return Parents(found, max(p_values.values()))


def invariance(x: Floats, group: NDArray[np.int64], target: int) -> dict[tuple[int, ...], float]:
    """For each set of columns: each environment's pooled residuals against the rest, by Welch's
    t-test and an F-test, with Bonferroni's factor of twice the environments.
    """
    x = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)  # centring stands for the intercept
    others = [column for column in range(x.shape[1]) if column != target]
    subsets = [s for size in range(len(others) + 1) for s in combinations(others, size)]
    gram = x.T @ x
    residuals = np.zeros((len(subsets), x.shape[1]))  # each as a combination of the columns
    residuals[:, target] = 1
    for row, columns in zip(residuals, map(list, subsets), strict=True):
        row[columns] = -np.linalg.lstsq(gram[np.ix_(columns, columns)], gram[columns, target])[0]

    def moments(rows: Floats) -> tuple[int, Floats, Floats]:
        variance = ((residuals @ np.atleast_2d(np.cov(rows.T))) * residuals).sum(1)
        return len(rows), residuals @ rows.mean(0), np.maximum(variance, 1e-12)  # an exact fit

    tests = []
    for g in np.unique(group):
        (n, mean, variance), (m, rest_mean, rest) = moments(x[group == g]), moments(x[group != g])
        a, b = variance / n, rest / m
        freedom = (a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1))
        tests.append(2 * stdtr(freedom, -np.abs(mean - rest_mean) / np.sqrt(a + b)))
        tests.append(
            2 * np.minimum(*(tail(n - 1, m - 1, variance / rest) for tail in (fdtr, fdtrc)))
        )
    p_values = np.minimum(len(tests) * np.min(tests, 0), 1)
    return dict(zip(subsets, p_values.tolist(), strict=True))
