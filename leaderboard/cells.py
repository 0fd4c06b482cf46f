"""Numbers over a row's seeds, and how they are written."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from harness.results.records import Entry, Interval, Point, Report

LONGEST_WITNESS = 400  # characters of a vector or a matrix; the record has all of it


@dataclass(frozen=True)
class Cell:
    """A number over a row's seeds."""

    value: float | None
    unit: str = "share"
    interval: Interval | None = None  # the mean of the seeds' intervals over test examples
    spread: float | None = None  # the standard deviation over seeds, if there are several
    note: str = ""

    @classmethod
    def over(
        cls,
        seeds: Sequence[tuple[float | None, Interval | None]],
        unit: str = "share",
        note: str = "",
    ) -> "Cell":
        values = [value for value, _ in seeds if value is not None]
        if not values or len(values) < len(seeds):
            return cls(None, unit, note=note)
        lows, highs = ([ends[side] for _, ends in seeds if ends] for side in (0, 1))
        interval = (fmean(lows), fmean(highs)) if lows else None
        return cls(fmean(values), unit, interval, stdev(values) if len(values) > 1 else None, note)

    def show(self, number: float) -> str:
        if self.unit == "share":
            return f"{100 * number:z.1f}"
        if self.unit == "number":
            return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.3g}"
        return f"{number:,.0f}" if self.unit == "budget" and number % 1 == 0 else f"{number:,.2f}"

    @property
    def with_spread(self) -> str:
        return str(self) if self.spread is None else f"{self} ± {self.show(self.spread)}"

    def __str__(self) -> str:
        return "–" if self.value is None else self.show(self.value)


@dataclass(frozen=True)
class Bracket:
    budget: float
    certified: Cell
    certified_audited: Cell
    attacked: Cell

    @classmethod
    def over(cls, seeds: Sequence[Point], unit: str) -> "Bracket":
        return cls(
            seeds[0].budget or 0,
            Cell.over([(point.certified, point.certified_interval) for point in seeds], unit),
            Cell.over([(point.certified_audited, None) for point in seeds], unit),
            Cell.over([(point.attacked, point.attacked_interval) for point in seeds], unit),
        )


def report_cells(report: Report) -> tuple[list[str], list[list[str]]]:
    """Formats a report's table as text: its header and its rows."""
    units = [report.units.get(column) for column in report.columns]

    def show(value: str | float | None, unit: str | None) -> str:
        if isinstance(value, str):
            return value
        if unit is None and isinstance(value, float) and value.is_integer() and abs(value) < 1e9:
            value = int(value)
        # A share of exactly 0 or 1 may be stored as an int, and is still no count.
        is_count = isinstance(value, int) and unit in (None, "number")
        return f"{value:,}" if is_count else str(Cell(value, unit or "number"))

    header = [f"{c} (%)" if u == "share" else c for c, u in zip(report.columns, units, strict=True)]
    return header, [list(map(show, row, units)) for row in report.rows]


def worded_columns(rows: list[list[str]]) -> set[int]:
    """Finds the columns that hold text, which are aligned left."""
    return {i for row in rows for i, cell in enumerate(row) if cell[:1].isalpha() or len(cell) > 20}


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"


def witness_table(points: Sequence[Point], budget_label: str) -> Report | None:
    """Tabulates the witnesses by budget. Named numbers, such as weights, get a column each."""

    def short(value: object) -> Entry:
        if not isinstance(value, list | dict):
            return value if isinstance(value, int | float) else str(value)
        rounded = json.loads(
            json.dumps(value), parse_float=lambda text: float(f"{float(text):.3g}")
        )
        return textwrap.shorten(json.dumps(rounded), LONGEST_WITNESS, placeholder=" …")

    rows = []
    for point in (point for point in points if point.witness):
        row: dict[str, Entry] = {} if point.budget is None else {budget_label: point.budget}
        for name, value in (point.witness or {}).items():
            if isinstance(value, dict) and value:
                row |= {f"{name}: {key}": short(item) for key, item in value.items()}
            else:
                row[name] = short(value)
        rows.append(row)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [list(map(row.get, columns)) for row in rows]
    return Report(title="Witnesses", columns=columns, rows=cells) if rows else None
