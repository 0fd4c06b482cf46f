"""Certified and attacked accuracy, the median radius and tightness, from a row per example."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.intervals import clopper_pearson, median_ranks
from harness.records import Figure, Point, Summary

MEDIAN = "Median radius"
CURVE_POINTS = 121


def summarise(table: pd.DataFrame, budgets: Sequence[float], whole: bool) -> Summary:
    correct = (table["prediction"] == table["label"]).to_numpy()
    searched = table["searched"].to_numpy()
    certifies = bool(table["certified_radius"].notna().any() or (table["prediction"] < 0).all())
    # A wrong answer or an abstention is certified at no budget, and is beaten for nothing.
    radius = np.where(correct, table["certified_radius"], -np.inf)
    cost = np.where(correct, table["attacked_radius"].fillna(np.inf), 0)

    audited = correct & searched
    found = np.isfinite(cost[audited])
    tightness = None
    if certifies and found.any():
        # With no witness the ratio is 0: nothing shows that the certificate is tight.
        tightness = float(np.median((radius[audited] + whole) / cost[audited]))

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

    dense = np.union1d(np.linspace(0, max(budgets), CURVE_POINTS), budgets)
    witnesses = f"witnesses for {found.sum()} of {len(found)}" if searched.any() else "not audited"
    return Summary(
        n_audited=int(searched.sum()),
        figures=[
            Figure(
                name="Clean accuracy",
                unit="share",
                value=float(correct.mean()),
                interval=_interval(correct),
            ),
            _median(radius if certifies else np.full(len(table), -np.inf)),
            Figure(name="Tightness", unit="ratio", value=tightness, note=witnesses),
        ],
        points=[point(budget, True) for budget in budgets],
        curve=[point(b, False) for b in np.unique(dense.round() if whole else dense).tolist()],
    )


def _interval(hits: NDArray[np.bool_]) -> tuple[float, float]:
    return clopper_pearson(int(hits.sum()), len(hits))


def _median(radius: NDArray[np.float64]) -> Figure:
    """The largest budget at which half of all examples are right and certified, if any is."""
    falling = np.sort(radius)[::-1]
    median = float(falling[(len(falling) - 1) // 2])
    if median < 0:
        return Figure(name=MEDIAN, unit="budget", value=None)
    interval = None
    if ranks := median_ranks(len(falling)):
        interval = (max(float(falling[ranks[1]]), 0), float(falling[ranks[0]]))
    return Figure(name=MEDIAN, unit="budget", value=median, interval=interval)
