"""The static site: a function of the records alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.files import slug, write_text
from harness.leaderboard.charts import Frame
from harness.leaderboard.export import as_latex, report_table
from harness.leaderboard.standings import (
    MOST_OPEN,
    Row,
    figure_names,
    quoted,
    report_cells,
    standings,
    worded_columns,
)
from harness.records import Board
from harness.store import Results

COLOURS = 14  # in the stylesheet

templates = Environment(
    loader=PackageLoader("harness.leaderboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters["number"] = lambda value: f"{value:,}".removesuffix(".0")
templates.globals |= {
    "chart_frame": Frame.of_chart,
    "figure_names": figure_names,
    "quoted": quoted,
    "report_cells": report_cells,
    "report_latex": lambda report: as_latex(report_table(report)),
    "worded_columns": worded_columns,
}


@dataclass(frozen=True)
class Contest:
    """The rows on one data set."""

    board: Board
    rows: list[Row]
    palette: dict[str, int]  # shared by a page's contests, so that a row keeps its colour

    def colour(self, row: Row) -> str:
        name = f"{row.first.method} {row.all_settings}"
        return f"c{self.palette.setdefault(name, len(self.palette)) % COLOURS}"

    def frame(self, width: int, height: int, *rows: Row) -> Frame:
        curves = [row.points for row in rows or self.rows]
        return Frame.of_brackets(width, height, self.board.threat, curves)


def build_site(suites: Sequence[Results], folder: Path) -> Path:
    """Writes a page per suite and the index, and returns the index."""
    pages = []
    for results in suites:
        board, palette = results.board, dict[str, int]()
        contests = [Contest(part.board, standings(part), palette) for part in results.contests()]
        page = {
            "path": f"boards/{slug(board.name)}.html",
            "board": board,
            "contests": contests,
            "sweep": len(contests) > MOST_OPEN,
            "unfinished": len(set(board.jobs) - {record.key for record in results.records}),
        }
        write_text(folder / str(page["path"]), templates.get_template("board.html").render(page))
        pages.append(page)
    write_text(folder / "style.css", templates.get_template("style.css").render())
    write_text(folder / "index.html", templates.get_template("index.html").render(pages=pages))
    return folder / "index.html"
