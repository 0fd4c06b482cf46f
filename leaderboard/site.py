"""The static site: a function of the records alone."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.files import slug, write_text
from harness.leaderboard.charts import Frame
from harness.leaderboard.standings import figure_names, quoted, standings
from harness.store import Results

templates = Environment(
    loader=PackageLoader("harness.leaderboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters["number"] = lambda value: f"{value:,}".removesuffix(".0")


def build_site(suites: Sequence[Results], folder: Path) -> Path:
    """Writes a page per suite and the index, and returns the index."""
    pages = []
    for results in suites:
        board, rows = results.board, standings(results)
        values = [
            end.value or 0 for row in rows for p in row.points for end in (p.certified, p.attacked)
        ]
        page = {
            "path": f"boards/{slug(board.name)}.html",
            "board": board,
            "rows": rows,
            "figures": figure_names(rows),
            "unfinished": len(set(board.jobs) - {record.key for record in results.records}),
            "quoted": quoted(board),
            "frame": partial(
                Frame, most_budget=max(board.threat.budgets), most_value=max([1.0, *values])
            ),
        }
        write_text(folder / str(page["path"]), templates.get_template("board.html").render(page))
        pages.append(page)
    write_text(folder / "style.css", templates.get_template("style.css").render())
    write_text(folder / "index.html", templates.get_template("index.html").render(pages=pages))
    return folder / "index.html"
