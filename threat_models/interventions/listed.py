"""The bracket over a finite list of environments, each of which has its own test examples."""

import numpy as np
from torch import Tensor

from harness import Assessment, Bound, GroupCounts, Splits


def assess_listed(
    data: Splits, correct: Tensor, alpha: float, strengths: dict[str, float], budgets: list[float]
) -> Assessment:
    assert data.test.group is not None
    names = [name for name, strength in strengths.items() if strength <= max(budgets)]
    counts = GroupCounts.of(data.group_names, data.test.group, correct).only(names)
    bounds = []
    for budget in budgets:
        within = np.array([strengths[name] <= budget for name in names])
        worst = int(np.where(within, counts.observed, -1).argmax())
        certified = 1 - float(counts.upper(alpha)[within].max())
        attacked, interval = counts.accuracy(np.eye(1, len(names), worst)[0])
        bounds.append(Bound(certified, attacked, interval, {"environment": names[worst]}))
    weights = np.array([name == names[worst] for name in data.group_names], float)
    return Assessment(
        terms=counts.terms(weights, data.test.group, correct),
        basis="probabilistic",
        bounds=bounds,
        n_audited=int(counts.examples.sum()),
        reports=[counts.report(alpha)],
        caveats=counts.caveats(alpha),
    )
