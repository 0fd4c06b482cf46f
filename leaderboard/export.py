"""Results as flat tables and as certification logs."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tabulate import SEPARATING_LINE, tabulate

from harness.errors import InputError
from harness.leaderboard.coverage import coverage_report
from harness.leaderboard.downloads import Download
from harness.leaderboard.escaping import csv_line, latex_text, markdown_text, printable
from harness.leaderboard.overall import overall, overall_report
from harness.leaderboard.ranking import ranking_table
from harness.leaderboard.table import Table
from harness.results.logs import log_text
from harness.results.records import Point, Record, Report, format_settings
from harness.results.row import Row
from harness.results.standings import standings
from harness.results.store import Results
from harness.utils.files import check_writable, slug
from harness.utils.own_files import write_own

Lines = list[dict[str, Any]]

EXAMPLE_COLUMNS = [
    *("index", "label", "prediction", "certified_radius", "attacked_radius"),
    *("probed", "searched", "attack"),
]
NESTED = ("witness", "diagnostics", "uses", "reports", "coverage")


def budget_table(suites: Sequence[Results], nested: bool = False) -> Lines:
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
                    | {"tied_with": rows[record.key].tied_with}
                    | {"detectable": record.verdict.detectable}
                    | {"coverage": [each.model_dump() for each in summary.coverage]}
                )
                if not threat.budgets:
                    row["reports"] = [report.model_dump() for report in summary.reports]
                table.append({k: v for k, v in row.items() if nested or k not in NESTED})
    return table


def example_table(suites: Sequence[Results]) -> Lines:
    """Builds a row per method, parameters, seed and test example, for the methods that classify."""
    table = []
    for results in (section for suite in suites for section in suite.by_dataset()):
        for record in results.records:
            if record.verdict.status == "failed":
                continue
            # Packed records keep no labels, and say only whether each answer was right.
            packed = not results.store.has_examples(record.key)
            stored = results.outcomes(record) if packed else results.store.examples(record.key)
            if stored is not None and (packed or "prediction" in stored):
                columns = [*EXAMPLE_COLUMNS, *["correct"] * packed]
                examples = stored.reindex(columns=columns).convert_dtypes()
                job = _job(results, record)
                rows = examples.to_dict("records")
                table += [job | {str(k): v for k, v in row.items()} for row in rows]
    return table


def ranking_text(suites: Sequence[Results], form: str) -> str:
    """Formats each data set's ranking, as its board's downloads do."""
    sections = [section for suite in suites for section in suite.by_dataset()]
    tables = [ranking_table(section.board, standings(section)) for section in sections]
    if form != "json":
        return "\n".join(_table_text(table, form) for table in tables)
    return as_json(
        [
            {"suite": section.board.name, "dataset": section.board.dataset} | line
            for section, table in zip(sections, tables, strict=True)
            for line in Download(table).as_records()
        ]
    )


def _table_text(table: Table, form: str) -> str:
    download = Download(table)
    if form == "markdown":
        return as_markdown(download.as_texts())
    return download.as_csv() if form == "csv" else download.as_latex()


def board_reports(results: Results) -> list[Report]:
    """The tables over a board's data sets, and those of their real shifts."""
    sections = results.by_dataset()
    rows = list(map(standings, sections))
    ranking = overall_report(overall(rows) if rows[1:] else [], [s.board.dataset for s in sections])
    return [*results.board.reports, *filter(None, [ranking, *map(coverage_report, rows)])]


def reports_text(suites: Sequence[Results], form: str) -> str:
    """Formats every board's reports, each under its title."""
    titled = [(f"{s.board.name}: {r.title}", r) for s in suites for r in board_reports(s)]
    if not titled:
        raise InputError("these results have no reports. Those come from several data sets.")
    if form == "json":
        return as_json([report.model_dump() | {"title": title} for title, report in titled])
    headings: dict[str, Callable[[str], str]] = {
        "latex": lambda title: f"% {_readable(title)}",
        "csv": lambda title: csv_line([title]),
        "markdown": lambda title: markdown_text(_readable(title)) + "\n",
    }
    heading = headings[form]
    return "\n".join(f"{heading(title)}\n{_table_text(Table.of(r), form)}" for title, r in titled)


def write_logs(suites: Sequence[Results], folder: Path) -> list[str]:
    """Writes a log for each job with valid certificates, and returns a message about each."""
    check_writable(folder, "--out")
    logs, said = {}, []
    for results in (section for suite in suites for section in suite.by_dataset()):
        for row in standings(results):
            job = row.label
            if row.first.role != "certifies" or not row.stands:
                why = "no certificate" if row.stands else row.status
                said.append(f"left out ({why}): {job}")
                continue
            if "certified_radius" not in results.store.examples(row.first.key):
                said.append(f"left out (no radii): {job}")
                continue
            for record in row.records:
                early = record.summary.stopped_early
                suffix = "-stopped-early" if early else ""
                name = f"{slug(record.method)}-{record.key[:8]}{suffix}.tsv"
                name = f"{slug(results.board.name)}/{name}"
                logs[name] = log_text(results.store.examples(record.key), record.seconds, early)
                seed = "" if record.seed is None else f", seed {record.seed}"
                warning = (
                    " (its radii stop at the board's: take no average of them)" if early else ""
                )
                said.append(f"{folder / name}: {job}{seed}{warning}")
    if logs:
        write_own(folder, logs)
    return said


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


def as_json(table: Lines) -> str:
    return "[\n" + ",\n".join(map(json.dumps, table)) + "\n]\n"


def as_csv(table: Lines) -> str:
    return "".join(csv_line(row) + "\n" for row in _grid(table))


def as_markdown(table: Lines) -> str:
    return _tabulated(table, "github", markdown_text)


def as_latex(table: Lines) -> str:
    return _tabulated(table, "latex_raw", latex_text)


def _tabulated(table: Lines, style: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([escape(_readable(value)) for value in row] for row in _grid(table))
    return tabulate(rows, header, style, disable_numparse=True, stralign=None) + "\n"


def _grid(table: Lines) -> list[list[Any]]:
    return [list(table[0] if table else ()), *(list(row.values()) for row in table)]


def _readable(value: object) -> str:
    if isinstance(value, tuple):
        return " to ".join(map(_readable, value))
    if isinstance(value, float):
        return f"{value:.4f}"
    text = (
        format_settings(value) if isinstance(value, dict) else "" if value is None else str(value)
    )
    # tabulate would draw a rule in place of a row that holds this control character.
    return str(printable(" ".join(text.replace(SEPARATING_LINE, " ").split())))


FORMATS: dict[str, Callable[[Lines], str]] = {
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
