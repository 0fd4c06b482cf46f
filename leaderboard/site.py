"""The static site: a function of the records alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError

from harness.errors import InputError, WriteError, first_line
from harness.leaderboard.cells import duration, report_cells, witness_table, worded_columns
from harness.leaderboard.charts import Frame, Key, by_position, wrapped
from harness.leaderboard.comparison import page_data
from harness.leaderboard.downloads import report_download
from harness.leaderboard.escaping import printable
from harness.leaderboard.links import host, source_file
from harness.leaderboard.merge import among_published
from harness.leaderboard.page import Page
from harness.leaderboard.palette import COLOURS
from harness.leaderboard.standings import floor_text, quoted, side_by_side
from harness.leaderboard.terms import BADGES
from harness.leaderboard.witnesses import witness_file, witness_list
from harness.results.records import Role, settings
from harness.results.store import Results, open_results
from harness.utils.files import locked, write_text

templates = Environment(
    loader=PackageLoader("harness.leaderboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=printable,
)
templates.filters["number"] = lambda value: f"{value:,}".removesuffix(".0")
templates.filters |= {"duration": duration, "zip": zip}
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
templates.globals |= {"BADGES": BADGES, "chart_frame": Frame.of_chart, "colours": COLOURS}
templates.globals |= {
    function.__name__: function
    for function in (
        *(Key, floor_text, host, page_data, quoted, report_cells, report_download, settings),
        *(side_by_side, source_file, witness_file, witness_list, witness_table, worded_columns),
        *(by_position, wrapped),
    )
}


def update_site(out: Path) -> Path:
    """Rebuilds a results folder's site, under a lock because several runs may share it."""
    with locked(out / ".lock"):
        return build_site(list(map(among_published, open_results(out))), out / "site")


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
    for name in ("style.css", "site.js", "downloads.js", "compare.js", "submit.html"):
        write_text(folder / name, _render(name))
    for module in {row.first.source for page in pages for row in page.rows}:
        if path := source_file(module):
            text = _render("source.html", module=module, code=path.read_text(encoding="utf-8"))
            write_text(folder / "source" / f"{module}.html", text)
    # Led by the boards on which most methods bring a certificate of their own.
    pages.sort(key=lambda page: (page.board.demonstration, -page.certifying, page.name))
    index = folder / "index.html"
    write_text(index, _render("index.html", pages=pages, matrix=_matrix(pages)))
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
    for number, section in enumerate(page.sections, start=1):
        if section.comparable:
            text = _render("compare.html", page=page, section=section)
            page.offer(f"compare-{number}.html", text)
        for row in section.rows:
            text = _render("row.html", page=page, section=section, row=row, number=number)
            page.offer(f"{section.name(row)}.html", text)
    text = _render("board.html", page=page)
    for name, content in page.files.items():
        write_text(folder / page.name / name, content)
    write_text(folder / f"{page.name}.html", text)
    _remove_stale(folder / page.name, set(page.files))


def _remove_stale(folder: Path, kept: set[str]) -> None:
    """Removes the pages and downloads of rows that have left a board."""
    for file in folder.glob("*.*"):
        if file.name not in kept and file.suffix in (".html", ".svg", ".csv", ".tex", ".json"):
            file.unlink(missing_ok=True)


def _render(template: str, **values: Any) -> str:
    return templates.get_template(template).render(values)


def _matrix(pages: Sequence[Page]) -> dict[str, dict[str, Role]]:
    """Returns each method's role under each threat model, by the threat model's title."""
    titles = {page.board.threat.config.get("kind", ""): page.board.threat.title for page in pages}
    matrix: dict[str, dict[str, Role]] = defaultdict(dict)
    for page in pages:
        for record in (row.first for row in page.rows):
            roles = {page.board.threat.config.get("kind", ""): record.role} | record.claims
            matrix[record.method] |= {titles[k]: role for k, role in roles.items() if k in titles}
    return dict(sorted(matrix.items()))
