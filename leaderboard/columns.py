"""The numeric columns of a ranking, for the page and its downloads."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.leaderboard.cells import Cell
from harness.leaderboard.row import Row
from harness.leaderboard.standings import figure_names
from harness.leaderboard.terms import FIGURES, Meaning
from harness.results.records import Threat

OF_THE_METRIC = ("Certified worst case", "Under its witness")


@dataclass(frozen=True)
class Column:
    name: str
    unit: str
    higher_is_better: bool | None
    meaning: str = ""
    budget: float | None = None

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def hint(self) -> str:
        better = {True: "higher is better", False: "lower is better", None: ""}
        return ", ".join(filter(None, [self.unit, better[self.higher_is_better]]))

    def cell(self, row: Row) -> Cell:
        if self.budget is None:
            return row.figures.get(self.name, Cell(None))
        return next((p.certified for p in row.points if p.budget == self.budget), Cell(None))

    def best(self, rows: Sequence[Row]) -> str | None:
        """The best value of any ranked row, as it is printed."""
        cells = [cell for row in rows if row.rank and (cell := self.cell(row)).value is not None]
        if self.higher_is_better is None or not cells:
            return None
        return str((max if self.higher_is_better else min)(cells, key=lambda c: c.value or 0))


def figure_columns(rows: Sequence[Row], threat: Threat) -> list[Column]:
    """The ranking figure comes first, so that a phone shows it."""

    def column(name: str) -> Column:
        higher, text = FIGURES.get(name, Meaning(None, ""))
        unit = next(row.figures[name].unit for row in rows if name in row.figures)
        words = {"share": "%", "budget": threat.budget_label, "ratio": "ratio"}.get(unit, "")
        if name in OF_THE_METRIC:
            words = f"{words} {threat.metric}".strip()
        if name in (threat.ranked_by, *OF_THE_METRIC):
            higher = threat.higher_is_better
        return Column(name, words, higher, text)

    return list(map(column, sorted(figure_names(rows), key=lambda n: n != threat.ranked_by)))


def budget_columns(threat: Threat) -> list[Column]:
    unit = "%" if threat.unit == "share" else ""
    return [
        Column(f"Certified {threat.metric} at {b:g}", unit, threat.higher_is_better, budget=b)
        for b in threat.budgets
    ]
