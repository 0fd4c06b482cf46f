"""The static site: a function of the records alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError

from harness.errors import InputError, WriteError, first_line
from harness.leaderboard import export
from harness.leaderboard.cells import duration, report_cells, witness_table, worded_columns
from harness.leaderboard.charts import Frame
from harness.leaderboard.palette import COLOURS, Palette
from harness.leaderboard.section import Section
from harness.leaderboard.standings import MOST_OPEN, floor_text, quoted, side_by_side, standings
from harness.results.records import Board, Role, settings
from harness.results.store import Results, open_results
from harness.utils.files import locked, slug, write_text

templates = Environment(
    loader=PackageLoader("harness.leaderboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=export.printable,
)
templates.filters["number"] = lambda value: f"{value:,}".removesuffix(".0")
templates.filters["duration"] = duration
templates.globals |= {
    "chart_frame": Frame.of_chart,
    "colours": COLOURS,
    "export": export,
    "floor_text": floor_text,
    "quoted": quoted,
    "report_cells": report_cells,
    "settings": settings,
    "side_by_side": side_by_side,
    "witness_table": witness_table,
    "worded_columns": worded_columns,
}


@dataclass
class Page:
    """A board's page, and the folder beside it with its rows' pages and its downloads."""

    board: Board
    sections: list[Section]
    unfinished: int
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, results: Results) -> "Page":
        palette = Palette()
        sections = [Section(part.board, standings(part), palette) for part in results.by_dataset()]
        done = {record.key for record in results.records}
        return cls(results.board, sections, len(set(results.board.jobs) - done))

    @property
    def name(self) -> str:
        return slug(self.board.name)

    @property
    def sweep(self) -> bool:
        return len(self.sections) > MOST_OPEN

    @property
    def certifying(self) -> int:
        return sum(row.first.role == "certifies" for row in self.sections[0].rows)

    def offer(self, name: str, content: str) -> str:
        """Adds a file to the folder, and gives its address from the board's page."""
        self.files[name] = content
        return f"{self.name}/{name}"


def update_site(out: Path) -> Path:
    """Rebuilds a results folder's site, under a lock because several runs may share it."""
    with locked(out / ".lock"):
        return build_site(open_results(out), out / "site")


def build_site(suites: Sequence[Results], folder: Path) -> Path:
    """Writes the site, and returns the path of its front page."""
    pages = []
    for results in suites:
        try:
            pages.append(Page.of(results))
            _write_board(pages[-1], folder / "boards")
        except WriteError:
            raise
        except (ArithmeticError, LookupError, TemplateError, TypeError, ValueError) as error:
            folders = {origin.name for origin in results.origins.values()}
            folders.add(results.store.folder.parents[1].name)
            raise InputError(
                f"the board '{results.board.name}' cannot be drawn ({first_line(error)}). A record "
                f"was edited or is damaged, in one of: {', '.join(sorted(folders))}."
            ) from error
    for file in (folder / "boards").glob("*.html"):  # of boards that have left the site
        if file.with_suffix("").is_dir() and file.stem not in {page.name for page in pages}:
            _remove_stale(file.with_suffix(""), set())
            file.unlink(missing_ok=True)
    for name in ("style.css", "site.js"):
        write_text(folder / name, _render(name))
    by_threat: dict[str, list[Page]] = defaultdict(list)
    # Benchmarks first, led by those on which most methods bring a certificate of their own.
    for page in sorted(pages, key=lambda page: (page.board.demonstration, -page.certifying)):
        by_threat[page.board.threat.title].append(page)
    index = folder / "index.html"
    write_text(index, _render("index.html", threats=by_threat, matrix=_matrix(pages)))
    return index


def write_summary(
    title: str, suites: Sequence[Results], reasons: Mapping[str, str], folder: Path
) -> Path:
    """Adds a page to a site, on one model under several threat models, and returns its path."""
    pages = list(map(Page.of, suites))
    text = _render("summary.html", title=title, pages=pages, reasons=reasons)
    write_text(path := folder / "report.html", text)
    return path


def _write_board(page: Page, folder: Path) -> None:
    for section in page.sections:
        for row in section.rows:
            text = _render("row.html", page=page, section=section, row=row)
            page.offer(f"{section.name(row)}.html", text)
    text = _render("board.html", page=page)
    for name, content in page.files.items():
        write_text(folder / page.name / name, content)
    write_text(folder / f"{page.name}.html", text)
    _remove_stale(folder / page.name, set(page.files))


def _remove_stale(folder: Path, kept: set[str]) -> None:
    """Removes the pages and downloads of rows that have left a board."""
    for file in folder.glob("*.*"):
        if file.name not in kept and file.suffix in (".html", ".svg", ".csv", ".tex"):
            file.unlink(missing_ok=True)


def _render(template: str, **values: Any) -> str:
    return templates.get_template(template).render(values)


def _matrix(pages: Sequence[Page]) -> dict[str, dict[str, Role]]:
    """Returns each method's role under each threat model, by the threat model's title."""
    titles = {page.board.threat.config.get("kind", ""): page.board.threat.title for page in pages}
    matrix: dict[str, dict[str, Role]] = defaultdict(dict)
    for page in pages:
        for record in (row.first for section in page.sections for row in section.rows):
            roles = {page.board.threat.config.get("kind", ""): record.role} | record.claims
            matrix[record.method] |= {titles[k]: role for k, role in roles.items() if k in titles}
    return dict(sorted(matrix.items()))
