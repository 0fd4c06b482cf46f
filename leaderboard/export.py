"""Results as flat tables, in formats where a user's text stays text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import SEPARATING_LINE, tabulate

from harness.errors import InputError
from harness.leaderboard.cells import report_cells
from harness.leaderboard.standings import Row, figure_names, standings
from harness.results.logs import log_text
from harness.results.records import Point, Record, Report, settings
from harness.results.store import Results
from harness.utils.files import check_writable, slug, write_text

Table = list[dict[str, Any]]

EXAMPLE_COLUMNS = [
    *("index", "label", "prediction", "certified_radius", "attacked_radius"),
    *("probed", "searched", "attack"),
]
NESTED = ("witness", "diagnostics", "uses", "reports")
CONTROL = re.compile("[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x7f\\ud800-\\udfff\\ufffe\\uffff]")
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "→": r"$\to$", "–": "--", "−": "$-$"}
)


def printable(value: Any) -> Any:
    """Replaces the control characters in a text, which XML and LaTeX do not allow."""
    return (
        type(value)(CONTROL.sub("\ufffd", value))
        if isinstance(value, str) and CONTROL.search(value)
        else value
    )


def budget_table(suites: Sequence[Results], nested: bool = False) -> Table:
    """Builds a row per data set, method, parameters, seed and budget (None for a report).

    `nested` adds what does not fit in a cell.
    """
    table = []
    for results in (section for suite in suites for section in suite.by_dataset()):
        threat = results.board.threat
        rows = {record.key: row for row in standings(results) for record in row.records}
        for record in results.records:
            summary = record.summary
            points = summary.points or [Point(budget=budget) for budget in threat.budgets]
            for point in [p.model_dump() for p in points] or [dict.fromkeys(Point.model_fields)]:
                row = (
                    _job(results, record)
                    | {"basis": record.verdict.basis, "metric": threat.metric}
                    | {"higher_is_better": threat.higher_is_better, "budget": None}
                    | {"n": (record.tested or results.board).n, "n_audited": summary.n_audited}
                    | point
                    | {"message": record.verdict.message}
                    | {"chosen": record.selection and record.selection.chosen}
                    | {"diagnostics": summary.diagnostics, "uses": record.uses}
                    | {"rank": rows[record.key].rank, "unranked": _reason(rows[record.key])}
                    | {"detectable": record.verdict.detectable}
                )
                if not threat.budgets:
                    row["reports"] = [report.model_dump() for report in summary.reports]
                table.append({k: v for k, v in row.items() if nested or k not in NESTED})
    return table


def example_table(suites: Sequence[Results]) -> Table:
    """Builds a row per method, parameters, seed and test example, for the methods that classify."""
    table = []
    for results in (section for suite in suites for section in suite.by_dataset()):
        for record in results.records:
            if record.verdict.status == "failed":
                continue
            if "prediction" in (stored := results.store.examples(record.key)):
                examples = stored.reindex(columns=EXAMPLE_COLUMNS).convert_dtypes()
                job = _job(results, record)
                rows = examples.to_dict("records")
                table += [job | {str(k): v for k, v in row.items()} for row in rows]
    return table


def ranking_table(rows: Sequence[Row]) -> Table:
    """Builds the ranking as the board shows it."""
    names, table = figure_names(rows), []
    for row in rows:
        certified = {point.budget: point.certified for point in row.points}
        cells = {name: row.figures.get(name) for name in names}
        cells |= {f"Certified at {b:g}": certified.get(b) for b in row.board.threat.budgets}
        table.append(
            {"rank": row.rank, "method": row.first.method, "settings": row.settings}
            | {name: cell and cell.with_spread for name, cell in cells.items()}
            | {"status": row.status, "badges": ", ".join(row.badges)}
            | {"audited": row.n_audited, "detectable": row.detectable, "unranked": _reason(row)}
        )
    return table


def report_table(report: Report) -> Table:
    """Builds a report's table as the board shows it."""
    header, rows = report_cells(report)
    return [dict(zip(header, row, strict=True)) for row in rows]


def reports_text(suites: Sequence[Results], form: str) -> str:
    """Formats every board's reports, each under its title."""
    titled = [(f"{s.board.name}: {r.title}", r) for s in suites for r in s.board.reports]
    if not titled:
        raise InputError("these results have no reports. Those come from several data sets.")
    if form == "json":
        return as_json([report.model_dump() | {"title": title} for title, report in titled])
    heading: Callable[[str], str] = {
        "latex": lambda title: f"% {_readable(title)}\n",
        "markdown": lambda title: _escape_markdown(_readable(title)) + "\n\n",
        "csv": lambda title: as_csv([{title: ""}]).splitlines()[0] + "\n",
    }[form]
    return "\n".join(heading(title) + FORMATS[form](report_table(r)) for title, r in titled)


def write_logs(suites: Sequence[Results], folder: Path) -> Iterator[str]:
    """Writes a log for each job with valid certificates, and yields a message about each."""
    check_writable(folder, "--out")
    for results in (section for suite in suites for section in suite.by_dataset()):
        for row in standings(results):
            job = f"{row.first.method} {row.settings}"
            if row.first.role != "certifies" or not row.stands:
                why = "no certificate" if row.stands else row.status
                yield f"left out ({why}): {job}"
                continue
            if "certified_radius" not in results.store.examples(row.first.key):
                yield f"left out (no radii): {job}"
                continue
            for record in row.records:
                early = record.summary.stopped_early
                suffix = "-stopped-early" if early else ""
                name = f"{slug(record.method)}-{record.key[:8]}{suffix}.tsv"
                path = folder / slug(results.board.name) / name
                examples = results.store.examples(record.key)
                write_text(path, log_text(examples, record.seconds, early))
                seed = "" if record.seed is None else f", seed {record.seed}"
                warning = (
                    " (its radii stop at the board's: take no average of them)" if early else ""
                )
                yield f"{path}: {job}{seed}{warning}"


def _reason(row: Row) -> str | None:
    return row.unranked.reason if row.unranked else None


def _job(results: Results, record: Record) -> dict[str, Any]:
    return {
        "suite": results.board.name,
        "dataset": results.board.dataset,
        "method": record.method,
        "params": record.params,
        "seed": record.seed,
        "status": record.verdict.status,
        "stopped_early": record.summary.stopped_early,
    }


def as_json(table: Table) -> str:
    return "[\n" + ",\n".join(map(json.dumps, table)) + "\n]\n"


def as_csv(table: Table) -> str:
    def cell(value: object) -> object:
        if isinstance(value, dict | tuple):
            return json.dumps(value)
        # A spreadsheet would run text that starts like a formula.
        risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([cell(v) for v in row] for row in _grid(table))
    return text.getvalue()


def as_markdown(table: Table) -> str:
    return _tabulated(table, "github", _escape_markdown)


def as_latex(table: Table) -> str:
    return _tabulated(table, "latex_raw", lambda text: text.translate(LATEX))


def _escape_markdown(text: str) -> str:  # an underscore inside a word needs no escape
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _tabulated(table: Table, style: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([escape(_readable(value)) for value in row] for row in _grid(table))
    return tabulate(rows, header, style, disable_numparse=True, stralign=None) + "\n"


def _grid(table: Table) -> list[list[Any]]:
    return [list(table[0] if table else ()), *(list(row.values()) for row in table)]


def _readable(value: object) -> str:
    if isinstance(value, tuple):
        return " to ".join(map(_readable, value))
    if isinstance(value, float):
        return f"{value:.4f}"
    text = settings(value) if isinstance(value, dict) else "" if value is None else str(value)
    # tabulate would draw a rule in place of a row that holds this control character.
    return str(printable(" ".join(text.replace(SEPARATING_LINE, " ").split())))


FORMATS: dict[str, Callable[[Table], str]] = {
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
