"""The bracket over a finite list of environments, each of which has its own held-out examples."""

import numpy as np
from torch import Tensor

from harness import Assessment, Bound, GroupCounts


def assess_listed(
    groups: list[str],
    group: Tensor,
    correct: Tensor,
    alpha: float,
    strengths: dict[str, float],
    budgets: list[float],
) -> Assessment:
    names = [name for name, strength in strengths.items() if strength <= max(budgets)]
    counts = GroupCounts.of(groups, group, correct).only(names)
    bounds = []
    for budget in budgets:
        within = np.array([strengths[name] <= budget for name in names])
        worst = int(np.where(within, counts.observed, -1).argmax())
        certified = 1 - float(counts.upper(alpha)[within].max())
        attacked, interval = counts.accuracy(np.eye(1, len(names), worst)[0])
        bounds.append(Bound(certified, attacked, interval, {"environment": names[worst]}))
    weights = np.array([name == names[worst] for name in groups], float)
    return Assessment(
        terms=counts.terms(weights, group, correct),
        basis="probabilistic",
        bounds=bounds,
        n_audited=int(counts.examples.sum()),
        reports=[counts.report(alpha)],
        caveats=counts.caveats(alpha),
    )
