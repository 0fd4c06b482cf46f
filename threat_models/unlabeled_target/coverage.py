"""Predicted against true error, over all of a suite's shifts."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from harness import Chart, Report, Row, Series

PREDICTED = "Target error"
BOUND, COMPARISON, ESTIMATE, TRUTH = "conditional bound", "comparison", "estimate", "observed"

Pairs = list[tuple[float, float]]  # (true, predicted)


def predicted_errors(rows: list[tuple[str, str, float]]) -> Report:
    """Tabulates one job's rows of (name, kind, error)."""
    return Report(
        title=PREDICTED,
        caption="Only a conditional bound is a certificate. A comparison is DIS2 with other "
        "critics, or where it does not apply. An estimate promises nothing.",
        columns=["by", "kind", "error"],
        units={"error": "share"},
        rows=[list(row) for row in rows],
    )


def coverage_reports(sections: list[list[Row]]) -> list[Report]:
    """Builds one report for the rows with a bound and one for the rest, leaving out oracles."""
    found: dict[bool, dict[tuple[str, str], Pairs]] = defaultdict(lambda: defaultdict(list))
    names: dict[bool, dict[str, str]] = defaultdict(dict)
    rows = [row for rows in sections for row in rows if not row.is_oracle]
    for record in (record for row in rows for record in row.records):
        for report in record.summary.reports:
            errors = {(str(a), str(b)): c for a, b, c in report.rows if isinstance(c, int | float)}
            truth = errors.pop(("Target labels", TRUTH), None)
            bounded = record.verdict.basis is not None
            names[bounded][record.identity] = record.name
            if truth is not None:
                for key, error in errors.items():
                    found[bounded][key].append((truth, error))
    if len(sections) < 2:
        return []
    return [
        _report(found[bounded], list(names[bounded].values()), len(sections), bounded)
        for bounded in sorted(found, reverse=True)
    ]


def _report(
    found: dict[tuple[str, str], Pairs], rows: list[str], shifts: int, bounded: bool
) -> Report:
    table: list[list[Any]] = []
    series: list[Series] = []
    for (name, kind), pairs in found.items():
        covered = fmean(predicted >= true for true, predicted in pairs)
        gaps = [predicted - true for true, predicted in pairs]
        vacuous = fmean(predicted >= 1 for _, predicted in pairs)
        table.append([name, kind, len(pairs), covered, vacuous, fmean(map(abs, gaps)), min(gaps)])
        if kind != COMPARISON or not series:
            true, predicted = map(list, zip(*pairs, strict=True))
            series.append(Series(name=f"{name}: {kind}", x=true, y=predicted))
    shares = ["coverage", "vacuous", "mean gap", "lowest predicted − true"]
    of = rows[0] if len(rows) == 1 else f"each of {len(rows)} rows"
    return Report(
        title="Predicted against true error"
        + ("" if bounded else ", for rows without a certificate"),
        caption=f"A point per seed of {of}, on {shifts} shifts. Coverage is the share of points "
        "on or above the diagonal, and the gap is the vertical distance to it. A vacuous "
        "prediction is an error of 100%, which covers anything. Estimates are not certificates.",
        columns=["by", "kind", "points", *shares],
        units=dict.fromkeys(shares, "share"),
        rows=table,
        chart=Chart(
            x_label="true error",
            y_label="predicted error",
            scatter=True,
            series=[*series, Series(name="exact", x=[0, 1], y=[0, 1], guide=True)],
        ),
    )
