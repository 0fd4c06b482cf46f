"""The rows on one data set, as the templates need them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.leaderboard.cells import Cell
from harness.leaderboard.charts import Axis, Frame
from harness.leaderboard.palette import GREY, Palette
from harness.leaderboard.standings import Row, figure_names
from harness.results.records import Board
from harness.utils.files import slug

MOST_DRAWN = 60  # rows in one chart


@dataclass(frozen=True)
class Scatter:
    frame: Frame
    x_label: str
    y_label: str
    points: list[tuple[Row, Sequence[tuple[float, float]]]]
    diagonal: bool = False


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

    def name(self, row: Row) -> str:
        """Returns the name of a row's page, which is also its id in the page's script."""
        unique = f"{self.board.dataset} {row.identity} {row.first.tested and row.first.key}"
        return f"{slug(row.first.method)}-{hashlib.sha256(unique.encode()).hexdigest()[:10]}"

    @cached_property
    def figures(self) -> list[str]:
        """Lists the figures' names, the ranking figure first so that a phone shows it."""
        return sorted(figure_names(self.rows), key=lambda name: name != self.board.threat.ranked_by)

    @cached_property
    def badges(self) -> list[str]:
        return sorted({badge for row in self.rows for badge in row.badges})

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
        pairs = [(row, [(b, a) for a, b in row.first.summary.radii]) for row in rows]
        if not (values := [value for _, own in pairs for pair in own for value in pair]):
            return None
        axis, unit = Axis.spanning(values, False).padded(), self.board.threat.budget_label
        frame = Frame(460, 360, axis, axis, top=30)
        shown = [(row, own) for row, own in pairs if own]
        return Scatter(frame, f"cheapest attack ({unit})", f"certified ({unit})", list(shown), True)

    @cached_property
    def trade_off(self) -> Scatter | None:
        """Plots clean accuracy against the ranking figure."""
        key = self.board.threat.ranked_by
        plain = [name for name in self.figures if name.endswith("accuracy") and name != key]
        points: list[tuple[Row, Sequence[tuple[float, float]]]] = []
        for row in self.drawn if plain else ():
            x, y = (row.figures.get(name, Cell(None)).value for name in (plain[0], key))
            if x is not None and y is not None:
                points.append((row, [(x, y)]))
        if len(points) < 2:
            return None
        xs, ys = zip(*(own[0] for _, own in points), strict=True)
        across = Axis(max(min(xs) - 0.02, 0), min(max(xs) + 0.02, 1.0), percent=True)
        share = points[0][0].figures[key].unit == "share"
        up = Axis(0, 1.0, percent=True) if share else Axis.spanning(ys, False).padded()
        return Scatter(Frame(460, 360, across, up, top=30), plain[0].lower(), key.lower(), points)
