"""Certified and attacked accuracy and tightness, from a row per example."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from harness.audit.per_example.figures import (
    average_radius,
    mean_certified,
    median_radius,
    worst_class,
)
from harness.contracts.assessment import Assessment, Bound
from harness.contracts.threat import ThreatModel
from harness.results.records import Figure, Interval
from harness.results.utility import accuracy
from harness.utils.intervals import clopper_pearson

CURVE_POINTS = 121
MOST_PAIRS = 500


@dataclass(frozen=True)
class AccuracyBound(Bound):
    """Shares of test examples. Its tightness is of their radii, and so the same at every budget."""

    of_radii: float | None = None

    def tightness(self, higher_is_better: bool = True) -> float | None:
        return self.of_radii


def tally_radii(threat: ThreatModel, found: Assessment, names: Sequence[str]) -> Assessment:
    table, budgets, whole = found.table, threat.budgets, threat.traits.whole_budgets
    assert table is not None
    correct = (table["prediction"] == table["label"]).to_numpy()
    searched = table["searched"].to_numpy()
    certifies = bool(table["certified_radius"].notna().any() or (table["prediction"] < 0).all())
    # A wrong answer or an abstention is certified at no budget, and is beaten for nothing.
    radius = np.where(correct, table["certified_radius"], -np.inf)
    cost = np.where(correct, table["attacked_radius"].fillna(np.inf), 0)

    audited = correct & searched
    fell = np.isfinite(cost[audited])
    # A radius that stopped at a budget says nothing of how far the bound could have gone.
    stopped_early = "full_radius" in table
    reach = (table["full_radius"].to_numpy() if stopped_early else radius)[audited]
    tightness = None
    if certifies and fell.any() and not np.isnan(reach).any():
        # With no witness the ratio is 0: nothing shows that the certificate is tight.
        tightness = float(np.median((reach + whole) / cost[audited]))

    def bound(budget: float, intervals: bool) -> Bound:
        safe, unbeaten = radius >= budget, cost[searched] > budget
        certified, certified_interval = _share(safe, intervals) if certifies else (None, None)
        on_sample = _share(safe[searched], False)[0] if certifies else None
        attacked = _share(unbeaten, intervals)
        return AccuracyBound(certified, *attacked, {}, 0, on_sample, certified_interval, tightness)

    pairs = zip(reach.tolist(), cost[audited].tolist(), strict=True)
    dense = np.union1d(np.linspace(0, max(budgets), CURVE_POINTS).round(9), budgets)
    witnesses = f"witnesses for {fell.sum()} of {len(fell)}" if searched.any() else "not audited"
    known = radius if certifies else np.zeros(len(table))
    lengths = [median_radius(known), *([] if whole else [average_radius(known)])]
    unknown = {"value": None, "interval": None, "note": "stopped early"}
    figures = [
        mean_certified(known, budgets),
        *(figure.model_copy(update=unknown) if stopped_early else figure for figure in lengths),
        worst_class(known, table["label"].to_numpy(), names, budgets),
    ]
    clean = accuracy(table)
    return replace(
        found,
        bounds=[bound(budget, True) for budget in budgets],
        curve={b: bound(b, False) for b in np.unique(dense.round() if whole else dense).tolist()},
        n_audited=int(searched.sum()),
        figures=[
            Figure(**clean.model_dump()),
            *(f if certifies else Figure(name=f.name, unit=f.unit, value=None) for f in figures),
            Figure(name="Tightness", unit="ratio", value=tightness, note=witnesses),
        ],
        utility=[clean],
        attacks=Counter(table["attack"].dropna()) if "attack" in table else {},
        radii=[pair for pair in pairs if np.isfinite(pair).all()][:MOST_PAIRS],
        stopped_early=stopped_early,
    )


def _share(hits: NDArray[np.bool_], with_interval: bool) -> tuple[float | None, Interval | None]:
    if not len(hits):
        return None, None
    interval = clopper_pearson(int(hits.sum()), len(hits)) if with_interval else None
    return float(hits.mean()), interval
