"""One ranking over all the data sets of a board."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.leaderboard.ranking import MOST_OPEN, figure_columns
from harness.leaderboard.table import NOTHING
from harness.results.cells import Cell, Interval
from harness.results.ranking import Contender, Group, Score, rank
from harness.results.records import Entry, Report
from harness.results.row import Row
from harness.results.standings import across


@dataclass(eq=False)
class Overall(Contender):
    """A method with its settings, on every data set that has a row for it."""

    rows: dict[int, Row]  # by the data set's place
    mean: Cell = NOTHING
    unranked: str = ""

    @property
    def row(self) -> Row:
        return next(iter(self.rows.values()))

    @property
    def score(self) -> Score | None:
        return None if self.mean.value is None else (self.mean.value,)

    @property
    def interval(self) -> Interval:
        return self.mean.interval or super().interval

    def differs_from(self, other: "Overall") -> bool:
        found = [row.ranking_difference(other.rows[place]) for place, row in self.rows.items()]
        ends = [each.interval for each in found if each]
        low, high = (sum(own[side] for own in ends) for side in (0, 1))
        return len(ends) == len(found) and not low <= 0 <= high


def overall(sections: Sequence[Sequence[Row]]) -> list[Overall]:
    """Ranks by the mean of the ranking figure, if several data sets share its unit."""
    cells = [cell for rows in sections for row in rows if (cell := row.ranking_figure)]
    if len(sections) < 2 or len({cell.unit for cell in cells}) != 1:
        return []
    lines = [_line(rows, len(sections)) for rows in across(sections).values()]
    return rank(lines, lines[0].row.board.threat.higher_is_better)


def _line(rows: dict[int, Row], count: int) -> Overall:
    if len(rows) < count:
        return Overall(rows, unranked=f"It ran on {len(rows)} of the {count} data sets.")
    # A vacuous bound on some data sets counts as what it is.
    blocking = [row for row in rows.values() if row.group not in (None, Group.VACUOUS)]
    if unranked := blocking or ([] if any(row.rank for row in rows.values()) else [*rows.values()]):
        why = unranked[0].unranked.reason if unranked[0].unranked else ""
        where = "" if len(unranked) == count else f"On {unranked[0].board.dataset}. "
        return Overall(rows, unranked=where + why)
    # Data sets may share their examples, so the intervals are averaged, and do not narrow.
    low, high = (fmean(row.interval[end] for row in rows.values()) for end in (0, 1))
    cells = [row.ranking_figure or NOTHING for row in rows.values()]
    if cells[0].unit == "share":  # Student's interval over a few seeds may reach beyond
        low, high = max(low, 0), min(high, 1)
    return Overall(rows, Cell(fmean(c.value or 0 for c in cells), cells[0].unit, (low, high)))


def overall_report(lines: Sequence[Overall], datasets: Sequence[str]) -> Report | None:
    if not any(line.rank for line in lines):
        return None
    threat, best = lines[0].row.board.threat, lines[0]
    column = figure_columns([best.row], threat)[0]
    shown = dict(enumerate(datasets)) if len(datasets) <= MOST_OPEN else {}

    def entries(line: Overall) -> list[Entry]:
        rows = (line.rows.get(place) for place in shown)
        cells = [row.ranking_figure if row and row.stands else None for row in rows]
        return [
            *(line.rank, line.row.label, line.mean.value, *(line.mean.interval or (None, None))),
            *(cell.value if cell else None for cell in cells),
            f"≈ {line.tied_with}" if line.tied_with else line.unranked,
        ]

    numbers = ["mean", "low", "high", *shown.values()]
    return Report(
        title="Overall ranking",
        caption=f"{column.heading}, as a mean over {len(datasets)} data sets; "
        f"{'higher' if threat.higher_is_better else 'lower'} is better. A row must be ranked, or "
        "just vacuous, on every one of them. Low and high are the means of the ends of its 95% "
        "intervals. ≈ names the best rank that paired tests do not tell it from.",
        columns=["#", "method", *numbers, "tie, or why it has no rank"],
        units=dict.fromkeys(numbers, best.mean.unit),
        rows=list(map(entries, lines)),
    )
