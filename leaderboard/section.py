"""The rows on one data set, as the templates need them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from harness.leaderboard.charts import Axis, Frame, Key
from harness.leaderboard.comparison import comparable
from harness.leaderboard.coverage import by_target, coverage_report
from harness.leaderboard.palette import GREY, Palette
from harness.leaderboard.ranking import Ranking, ranking_table, row_id
from harness.results.records import Board, Report
from harness.results.row import Row

MOST_DRAWN = 60  # rows in one chart


@dataclass(frozen=True)
class Scatter:
    frame: Frame
    x_label: str
    y_label: str
    points: list[tuple[Row, Sequence[tuple[float, float]]]]
    diagonal: bool = False
    frontier: list[tuple[float, float]] = field(default_factory=list)
    floor: float | None = None


def pareto_frontier(
    points: Sequence[tuple[float, float]], x_sign: int, y_sign: int
) -> list[tuple[float, float]]:
    """Keeps the points that no other beats on one axis and equals or beats on the other.

    A sign is 1 if higher is better on that axis, and otherwise -1.
    """
    frontier: list[tuple[float, float]] = []
    for x, y in sorted(points, key=lambda point: (-x_sign * point[0], -y_sign * point[1])):
        if not frontier or y_sign * y > y_sign * frontier[-1][1]:
            frontier.append((x, y))
    return frontier


@dataclass(frozen=True)
class Section:
    board: Board
    rows: list[Row]
    palette: Palette  # shared by a board's sections, so that a row keeps its colour

    def __post_init__(self) -> None:
        for row in self.rows:  # the best first
            self.colour(row)

    def colour(self, row: Row) -> str:
        return self.palette.colour(row.identity)

    @cached_property
    def table(self) -> Ranking:
        return ranking_table(self.board, self.rows)

    @cached_property
    def coverage(self) -> Report | None:
        return coverage_report(self.rows)

    @cached_property
    def targets(self) -> list[tuple[float, str]]:
        """The budget that each real target needs, in order, with its name."""
        firsts = (shifts[0] for shifts in by_target(self.rows).values())
        needs = ((shift.budget.value, shift.target or "the real target") for shift in firsts)
        return sorted((budget, name) for budget, name in needs if budget is not None)

    @cached_property
    def comparable(self) -> dict[str, Row]:
        return {row_id(row): row for row in comparable(self.rows)}

    def legend(self, drawn: Sequence[Row], attacks: bool = False) -> list[Key]:
        """Names the rows of a chart, and those left out for having no valid result.

        With `attacks`, a row without a certificate is drawn under attack.
        """
        keys, known = [], set(drawn)
        for row in self.rows:
            shown, dashed = row in known, attacks and not row.certified
            if (shown and self.colour(row) != GREY) or not row.stands:
                notes = [row.caveat, "under attack" if shown and dashed else ""]
                said = ", ".join(filter(None, notes if shown else [row.caveat, "not drawn"]))
                style = "absent" if not shown else "attacked" if dashed else ""
                text = f"{row.label} ({said})" if said else row.label
                keys.append(Key(self.colour(row), text, style, row_id(row)))
        if more := sum(self.colour(row) == GREY and row.stands for row in drawn):
            keys.append(Key(GREY, f"{more} more"))
        return keys

    @cached_property
    def drawn(self) -> list[Row]:
        measured = (row for row in self.rows if row.certified or row.n_audited)
        return [row for row in measured if row.stands][:MOST_DRAWN]

    @cached_property
    def coloured(self) -> list[Row]:
        return [row for row in self.rows if self.colour(row) != GREY]

    def frame(self, width: int, height: int, *rows: Row) -> Frame:
        curves = [row.points for row in rows or self.drawn]
        return Frame.of_brackets(width, height, self.board.threat, curves)

    def radii(self, rows: list[Row]) -> Scatter | None:
        """Plots certified against attacked radius, for the first seed's audited examples."""
        # A radius of whole units is exact if one more breaks it.
        whole = all(isinstance(budget, int) for budget in self.board.threat.budgets)
        pairs = [(row, [(b - whole, a) for a, b in row.first.summary.radii]) for row in rows]
        if not (values := [value for _, own in pairs for pair in own for value in pair]):
            return None
        axis, unit = Axis.spanning(values, False).pad(), self.board.threat.budget_label
        frame = Frame(460, 360, axis, axis)
        shown = [(row, own) for row, own in pairs if own]
        across = f"cheapest attack{' − 1' * whole} ({unit})"
        return Scatter(frame, across, f"certified ({unit})", list(shown), True)

    @cached_property
    def trade_off(self) -> Scatter | None:
        """Plots the ranking figure against utility. Only ranked rows can be on the frontier."""
        threat, floor = self.board.threat, self.board.floor
        key = threat.ranked_by
        measured = [
            (row, row.utility, row.figures[key].value or 0)
            for row in self.drawn
            if row.utility and row.certified and key in row.figures
        ]
        if len(measured) < 2:
            return None
        best, utility, _ = measured[0]
        places = [(row, (own.value, y)) for row, own, y in measured if own.name == utility.name]
        ranked = [place for row, place in places if row.rank]
        xs = [x for _, (x, _) in places] + ([] if floor is None else [floor])
        margin = max(0.05 * (max(xs) - min(xs)), 0.01)
        across = Axis(min(xs) - margin, max(xs) + margin, percent=utility.unit == "share")
        up = Axis(0, 1.0, percent=True)
        if best.figures[key].unit != "share":
            # A constant classifier's radius would flatten all others, so it is drawn at the top.
            heights = [y for _, (_, y) in places]
            limit = 3 * max((y for _, y in ranked), default=0) or max(heights)
            up = Axis.spanning([min(y, limit) for y in heights], False).pad()
        return Scatter(
            Frame(460, 360, across, up),
            utility.label,
            self.table.figures[0].heading.lower(),
            [(row, [(x, min(y, up.high))]) for row, (x, y) in places],
            frontier=pareto_frontier(ranked, utility.sign, 1 if threat.higher_is_better else -1),
            floor=floor,
        )
