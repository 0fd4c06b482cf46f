"""Typed cells under typed columns. The terminal, the page and every download are views of this."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

from harness.results.cells import Cell
from harness.results.records import Entry, Report, Unit
from harness.results.row import Row

NOTHING = Cell(None)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    unit: str = ""  # in words
    higher_is_better: bool | None = None
    meaning: str = ""
    budget: float | None = None
    # On a page, several columns may share one place, such as a certificate and the attack on it.
    place: str = ""
    printed: str = "{}"  # how its text is added there; empty if it is only in the data
    in_data: bool = True  # CSV and JSON have it
    spread: str = ""  # the name of its cells' spreads, if they may have some
    has_intervals: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def hint(self) -> str:
        better = {True: "higher is better", False: "lower is better", None: ""}
        return ", ".join(filter(None, [self.unit, better[self.higher_is_better]]))


@dataclass(frozen=True)
class Line:
    name: str  # by which a page's script knows it
    cells: dict[Column, Cell | str]
    row: Row | None = None

    def __getitem__(self, column: Column) -> Cell | str:
        return self.cells.get(column, NOTHING)

    def has(self, column: Column) -> bool:
        return bool(cell) if isinstance(cell := self[column], str) else cell.value is not None


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[Column]
    lines: list[Line]

    @classmethod
    def of(cls, report: Report) -> Self:
        units = list(map(report.units.get, report.columns))
        rows = [list(map(_typed, row, units)) for row in report.rows]
        columns = []
        for at, (name, unit) in enumerate(zip(report.columns, units, strict=True)):
            cells = [cell for row in rows if isinstance(cell := row[at], Cell)]
            columns.append(
                Column(
                    name,
                    "%" if unit == "share" else "",
                    place=str(at),
                    spread="±" if any(cell.spread is not None for cell in cells) else "",
                    has_intervals=any(cell.interval for cell in cells),
                )
            )
        lines = [Line(f"r{n}", dict(zip(columns, row, strict=True))) for n, row in enumerate(rows)]
        return cls(f"{report.title}. {report.caption}".strip(), columns, lines)

    @property
    def places(self) -> dict[str, list[Column]]:
        by_place = groupby(self.columns, lambda column: column.place or column.name)
        return {place: list(columns) for place, columns in by_place}

    @cached_property
    def text_columns(self) -> set[Column]:
        """They are aligned left. A number with a sign before it, as in "> 8", is no text."""
        texts = (
            (c, own) for line in self.lines for c, own in line.cells.items() if isinstance(own, str)
        )
        return {column for column, text in texts if text[:1].isalpha() or len(text) > 20}

    def best(self, column: Column) -> str | None:
        """The best value of any ranked row, as it is printed."""
        ranked = (line[column] for line in self.lines if line.row and line.row.rank)
        cells = [cell for cell in ranked if isinstance(cell, Cell) and cell.value is not None]
        if column.higher_is_better is None or not cells:
            return None
        return str((max if column.higher_is_better else min)(cells, key=lambda c: c.value or 0))

    def texts(self) -> list[list[str]]:
        """Each line's cells with their spreads, for a view that has only plain text."""
        return [[with_spread(line[c]) for c in self.columns] for line in self.lines]


def with_spread(cell: Cell | str) -> str:
    if isinstance(cell, str) or cell.spread is None:
        return str(cell)
    return f"{cell} ± {cell.show(cell.spread)}"


def _typed(entry: Entry, unit: Unit | None) -> Cell | str:
    if isinstance(entry, Cell | str):
        return entry
    whole = isinstance(entry, float) and entry.is_integer() and abs(entry) < 1e9 and not unit
    # A share of exactly 0 or 1 may be stored as an int, and is still no count.
    is_count = whole or (isinstance(entry, int) and unit in (None, "number"))
    return Cell(entry, "count" if is_count else unit or "number")
