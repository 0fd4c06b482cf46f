"""Whether a claimed result agrees with one that was worked out again."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import binom

from harness.records import Summary

UNLIKELY = 1e-4  # the chance of faulting an honest row that was run on other hardware
# Of a radius: rounding; a few draws that fell otherwise; and other draws altogether.
EXACT, SAME, NEAR = 1e-4, 0.01, 0.05

Tolerance = Callable[[float, bool], float]  # given a value, and whether it is a share


def differences(claimed: Summary, found: Summary, tolerance: Tolerance) -> list[str]:
    ours, theirs = _numbers(claimed), _numbers(found)
    if ours.keys() != theirs.keys():
        return ["its figures or budgets are other than they should be"]
    return [
        f"{name} is {_shown(ours[name][0])}, but {_shown(value)}"
        for name, (value, share) in theirs.items()
        if (own := ours[name][0]) != value
        and (own is None or value is None or not abs(own - value) <= tolerance(value, share))
    ]


def _numbers(summary: Summary) -> dict[str, tuple[float | None, bool]]:
    numbers = {figure.name: (figure.value, figure.unit == "share") for figure in summary.figures}
    for figure in summary.figures:  # they decide which rows are marked as tied
        for side, limit in zip(("low", "high"), figure.interval or (), strict=False):
            numbers[f"the {side} end of {figure.name}"] = (limit, figure.unit == "share")
    numbers["the number audited"] = (summary.n_audited, False)
    for place, points in (("at", summary.points), ("in its chart at", summary.curve)):
        for point in points:
            for end in ("certified", "certified_audited", "attacked"):
                value = getattr(point, end)
                numbers[f"{end} {place} {point.budget}"] = (value, 0 <= (value or 0) <= 1)
    for report in summary.reports:
        for number, row in enumerate(report.rows):
            for column, cell in zip(report.columns, row, strict=False):
                if report.units.get(column) == "share" and not isinstance(cell, str):
                    numbers[f"{report.title}: {column} in row {number + 1}"] = (cell, True)
    return numbers


def _shown(value: float | None) -> str:
    return "absent" if value is None else f"{value:.6g}"


def overclaim(
    claimed: pd.DataFrame, found: pd.DataFrame, same_hardware: bool, sampled: bool
) -> str:
    """On the same examples. A wrong answer or an abstention counts as less than any radius.

    Two honest runs are alike, so each is the higher one as often as the other.
    """

    def worth(table: pd.DataFrame) -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
        radius = table["certified_radius"].fillna(0).to_numpy(float)
        return np.where(table["prediction"].to_numpy() == table["label"].to_numpy(), radius, -1)

    ours, theirs = worth(claimed), worth(found)
    margin = ((SAME if same_hardware else NEAR) if sampled else EXACT) * np.maximum(
        theirs, 0
    ) + 1e-9
    higher, lower = int((ours > theirs + margin).sum()), int((ours < theirs - margin).sum())
    by_chance = binom.sf(higher - 1, higher + lower, 0.5) > UNLIKELY
    if higher and (same_hardware or not by_chance):
        return f"it claims more than was recomputed for {higher} of {len(ours)} examples"
    return ""
