"""Certified and attacked accuracy and tightness, from a row per example."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.results.records import Figure, Point, Summary
from harness.results.utility import accuracy
from harness.utils.intervals import clopper_pearson

CURVE_POINTS = 121
MOST_PAIRS = 500


def summarise(
    table: pd.DataFrame,
    budgets: Sequence[float],
    whole: bool,
    radius_figures: Callable[[NDArray[np.float64], bool], list[Figure]],
) -> Summary:
    correct = (table["prediction"] == table["label"]).to_numpy()
    searched = table["searched"].to_numpy()
    certifies = bool(table["certified_radius"].notna().any() or (table["prediction"] < 0).all())
    # A wrong answer or an abstention is certified at no budget, and is beaten for nothing.
    radius = np.where(correct, table["certified_radius"], -np.inf)
    cost = np.where(correct, table["attacked_radius"].fillna(np.inf), 0)

    audited = correct & searched
    found = np.isfinite(cost[audited])
    # A radius that stopped at a budget says nothing of how far the bound could have gone.
    stopped_early = "full_radius" in table
    reach = (table["full_radius"].to_numpy() if stopped_early else radius)[audited]
    tightness = None
    if certifies and found.any() and not np.isnan(reach).any():
        # With no witness the ratio is 0: nothing shows that the certificate is tight.
        tightness = float(np.median((reach + whole) / cost[audited]))

    def point(budget: float, intervals: bool) -> Point:
        point = Point(budget=budget, tightness=tightness)
        safe, unbeaten = radius >= budget, cost[searched] > budget
        if certifies:
            point.certified = float(safe.mean())
            point.certified_interval = _interval(safe) if intervals else None
        if searched.any():
            point.certified_audited = float(safe[searched].mean()) if certifies else None
            point.attacked = float(unbeaten.mean())
            point.attacked_interval = _interval(unbeaten) if intervals else None
        return point

    pairs = zip(reach.tolist(), cost[audited].tolist(), strict=True)
    dense = np.union1d(np.linspace(0, max(budgets), CURVE_POINTS).round(9), budgets)
    witnesses = f"witnesses for {found.sum()} of {len(found)}" if searched.any() else "not audited"
    figures = radius_figures(radius if certifies else np.zeros(len(table)), stopped_early)
    clean = accuracy(table)
    return Summary(
        utility=[clean],
        stopped_early=stopped_early,
        n_audited=int(searched.sum()),
        figures=[
            Figure(**clean.model_dump()),
            *(f if certifies else Figure(name=f.name, unit=f.unit, value=None) for f in figures),
            Figure(name="Tightness", unit="ratio", value=tightness, note=witnesses),
        ],
        radii=[pair for pair in pairs if np.isfinite(pair).all()][:MOST_PAIRS],
        points=[point(budget, True) for budget in budgets],
        curve=[point(b, False) for b in np.unique(dense.round() if whole else dense).tolist()],
    )


def _interval(hits: NDArray[np.bool_]) -> tuple[float, float]:
    return clopper_pearson(int(hits.sum()), len(hits))
