"""The static site: a function of the records alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError

from harness.errors import InputError, first_line
from harness.leaderboard import ranking
from harness.leaderboard.advice import ends, percent
from harness.leaderboard.answer import answer_in
from harness.leaderboard.charts import Frame, Key, by_position, wrap
from harness.leaderboard.comparison import page_data
from harness.leaderboard.coverage import findings
from harness.leaderboard.downloads import Download
from harness.leaderboard.escaping import printable
from harness.leaderboard.hosting import Hosting
from harness.leaderboard.links import host, source_file
from harness.leaderboard.manual import anchor_of, chapters, search_index
from harness.leaderboard.merge import among_published
from harness.leaderboard.page import Page
from harness.leaderboard.palette import COLOURS
from harness.leaderboard.ranking import floor_text, row_id, side_by_side
from harness.leaderboard.table import Table
from harness.leaderboard.terms import BADGES
from harness.leaderboard.witnesses import replay_command, witness_file, witness_list, witness_table
from harness.results.records import Role, format_settings
from harness.results.store import Results, open_results
from harness.utils.files import locked
from harness.utils.own_files import write_own

UNHOSTED = Hosting()
# On every page. Sites of cc1bd13 and before have no list of their files, and are known by this.
MASTHEAD = b'<span class="mark" aria-hidden="true">[ ]</span> harness</a>'


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"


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
templates.globals["columns"] = ranking
templates.globals |= {
    function.__name__: function
    for function in (
        *(Key, floor_text, host, page_data, row_id, Download, Table, format_settings),
        *(side_by_side, source_file, witness_file, witness_list, witness_table),
        *(anchor_of, by_position, replay_command, wrap),
    )
}


def update_site(out: Path) -> Path:
    """Rebuilds a results folder's site, under a lock because several runs may share it."""
    with locked(out / ".lock"):
        suites = open_results(out)
        return build_site(list(map(among_published, suites)), out / "site", _report(out, suites))


def build_site(
    suites: Sequence[Results],
    folder: Path,
    more: Mapping[str, str] = {},
    hosting: Hosting = UNHOSTED,
) -> Path:
    """Writes the site with some `more` pages, and returns the path of its front page."""
    pages, files = [], _manual() | dict(more)
    for results in suites:
        try:
            pages.append(Page.of(results))
            files |= _board_files(pages[-1], hosting)
        except InputError:
            raise
        except (ArithmeticError, LookupError, TemplateError, TypeError, ValueError) as error:
            folders = {origin.name for origin in results.origins.values()}
            folders.add(results.store.folder.parents[1].name)
            raise InputError(
                f"the board '{results.board.name}' cannot be drawn ({first_line(error)}). A record "
                f"was edited or is damaged, in one of: {', '.join(sorted(folders))}."
            ) from error
    for name in ("style.css", "site.js", "downloads.js", "compare.js", "submit.html"):
        files[name] = _render(name, hosting=hosting)
    for module in {row.first.source for page in pages for row in page.rows}:
        if path := source_file(module):
            code = path.read_text(encoding="utf-8")
            files[f"source/{module}.html"] = _render("source.html", module=module, code=code)
    # Led by the boards on which most methods bring a certificate of their own.
    pages.sort(key=lambda page: (page.board.demonstration, -page.certifying, page.name))
    if found := findings([(page.name, each.rows) for page in pages for each in page.sections]):
        threats = sorted({title for own in found.values() for title in own})
        files["shifts.html"] = _render("shifts.html", findings=found, threats=threats)
    files["index.html"] = _render(
        "index.html", pages=pages, matrix=_matrix(pages), shifts=len(found)
    )
    index = folder / "index.html"
    earlier = index.is_file() and MASTHEAD in index.read_bytes()
    write_own(folder, files, only_these=True, unlisted=earlier)
    return index


def _report(out: Path, suites: Sequence[Results]) -> dict[str, str]:
    if not (answer := answer_in(out, suites)):
        return {}
    page = _render("answer.html", answer=answer, percent=percent, ends=ends)
    return {"report.html": page, "report.json": answer.model_dump_json(indent=1) + "\n"}


@cache
def _manual() -> dict[str, str]:
    pages = {
        f"manual/{each.name}.html": _render("manual.html", chapter=each) for each in chapters()
    }
    return pages | {"manual/search.js": _render("search.js", index=search_index())}


def _board_files(page: Page, hosting: Hosting) -> dict[str, str]:
    for number, section in enumerate(page.sections, start=1):
        if section.comparable:
            text = _render("compare.html", page=page, section=section)
            page.offer(f"compare-{number}.html", text)
        for row in section.rows:
            text = _render("row.html", page=page, section=section, row=row, number=number)
            page.offer(f"{row_id(row)}.html", text)
    files = {f"boards/{page.name}.html": _render("board.html", page=page, hosting=hosting)}
    return files | {f"boards/{page.name}/{name}": text for name, text in page.files.items()}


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
