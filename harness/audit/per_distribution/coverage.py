"""Whether a threat model covers the shift that happened. A miss never refutes a method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.contracts.splits import Splits
from harness.results.cells import Cell, Interval
from harness.results.records import Coverage, ThreatDescription
from harness.utils.cache import seed_from
from harness.utils.intervals import TAIL, clopper_pearson

RESAMPLES = 200
FEWEST = 2  # examples of a target


@dataclass(frozen=True)
class Match:
    """How a threat model measures a real target. Rows are positions in a split."""

    # The least budget whose set holds the best match to these test rows, or infinity. It is the
    # same for every method. The second rows are the reserved ones, which are resampled too.
    needed: Callable[[Tensor, Tensor], float]
    certified: Callable[[float], float | None]  # at any budget, from the source alone
    observed: Tensor  # the metric on each test example
    left_out: Callable[[Tensor], str] = lambda rows: ""  # what that match does not describe


def coverage(match: Match, data: Splits, threat: ThreatDescription) -> list[Coverage]:
    assert data.reserved is not None
    source, found = torch.arange(len(data.reserved)), []
    for name, rows in _targets(data):
        observed = _mean(match.observed[rows], threat)
        budget, bound = Cell(None, "number"), Cell(None, threat.unit)
        if math.isfinite(needed := match.needed(rows, source)):
            ends = _bootstrap(match, rows, source, needed)
            budget = Cell(needed, "number", ends)
            value, *others = map(match.certified, (needed, *ends))
            if value is not None:
                around = [other for other in others if other is not None]
                bound = Cell(value, threat.unit, (min(around), max(around)))
        entry = {"budget": budget, "certified": bound, "observed": observed}
        words = {
            "outcome": _outcome(budget, bound, observed, threat, _guessing(data, rows, threat)),
            "left_out": match.left_out(rows),
        }
        found.append(Coverage.model_validate({"target": name, "n": len(rows), **entry, **words}))
    return found


def _targets(data: Splits) -> Iterator[tuple[str, Tensor]]:
    """Each new group, if there are several, and else the whole test set."""
    test, group, rows = data.test, data.test.group, data.test.independent()
    if group is None or data.train.group is None or torch.isin(group, data.train.group).any():
        group = torch.zeros_like(test.index)
    several = len(groups := group.unique().tolist()) > 1
    rows = test.independent(per_group=True) if several else rows
    for g in groups:
        if len(own := rows[group[rows] == g]) >= FEWEST:
            yield data.group_names[g] if several else "", own


def _guessing(data: Splits, rows: Tensor, threat: ThreatDescription) -> float:
    """The metric of a random class, or of the source's mean label."""
    if data.regression:
        return float((data.test.y[rows] - data.train.y.mean()).square().mean())
    return 1 / len(data.class_names) if threat.metric == "accuracy" else threat.worst


def _mean(values: Tensor, threat: ThreatDescription) -> Cell:
    mean = float(values.double().mean())
    if values.dtype == torch.bool:
        return Cell(mean, threat.unit, clopper_pearson(int(values.sum()), len(values)))
    margin = 1.96 * float(values.double().std()) / math.sqrt(len(values))
    return Cell(mean, threat.unit, (max(mean - margin, 0), mean + margin))


def _bootstrap(match: Match, target: Tensor, source: Tensor, needed: float) -> Interval:
    """Spans the percentile interval and its mirror image, as noise biases a distance upwards."""
    generator = torch.Generator().manual_seed(seed_from("coverage"))

    def resampled(rows: Tensor) -> Tensor:
        return rows[torch.randint(len(rows), rows.shape, generator=generator)]

    draws = (match.needed(resampled(target), resampled(source)) for _ in range(RESAMPLES))
    finite = [needed, *filter(math.isfinite, draws)]
    reach = float(np.abs(np.quantile(finite, [TAIL, 1 - TAIL]) - needed).max())
    return max(needed - reach, 0), needed + reach


def _outcome(
    budget: Cell, bound: Cell, observed: Cell, threat: ThreatDescription, useless: float
) -> str:
    """A miss must hold at both ends of both intervals."""
    if budget.value is None:
        return "outside the set"
    if bound.value is None or not (bound.interval and observed.interval):
        return "no certificate"
    sign = 1 if threat.higher_is_better else -1
    promised, seen = ([sign * end for end in each] for each in (bound.interval, observed.interval))
    if max(seen) < min(promised):
        return "not covered"
    return "covered" if sign * bound.value > sign * useless else "vacuous"
