"""Prints a board in the terminal."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Column, Table as RichTable
from rich.text import Text

from harness.leaderboard.export import board_reports
from harness.leaderboard.ranking import (
    DETAILS,
    METHOD,
    MOST_OPEN,
    STATUS,
    floor_text,
    ranking_table,
    side_by_side,
)
from harness.leaderboard.table import Table
from harness.results.records import Board, Report
from harness.results.row import Row
from harness.results.standings import standings
from harness.results.store import Results

NARROWEST = 8  # characters that a column needs, with its gap


def terminal() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    return console


def plain_table(*columns: Column | str) -> RichTable:
    return RichTable(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
    )


def print_board(results: Results) -> None:
    sections, console = results.by_dataset(), terminal()
    for section in sections:
        board, rows = section.board, standings(section)
        lines: Iterator[str]
        if len(sections) > MOST_OPEN:
            fallen = [row for row in rows if not row.stands]
            lines = (f"{board.dataset}: {line}" for line in _messages(fallen))
        else:
            console.print(f"\n{board.name}: {board.threat.title} on {board.dataset}", style="bold")
            (_print_ranking if board.threat.ranked_by else _print_reports)(board, rows, console)
            lines = _messages(rows)
        for line in lines:
            console.print(line, soft_wrap=True)
    for report in board_reports(results):
        _print_report(report, console)
    if len(sections) > MOST_OPEN:
        console.print(f"\nThe tables of the {len(sections)} data sets are on the board's page.")


def _print_reports(board: Board, rows: list[Row], console: Console) -> None:
    if not board.threat.ranked_by and (comparison := side_by_side(rows)):
        _print_report(comparison, console)
    for row in rows:
        for report in (report for report in row.reports if report.columns):
            _print_report(report, console, f"{row.label}: ")


def _print_report(report: Report, console: Console, owner: str = "") -> None:
    typed = Table.of(report)
    grid = [[each.heading for each in typed.columns], *typed.texts()]
    # Too many columns would fold every number, so such a table is printed on its side.
    if len(typed.columns) > max(len(grid), console.width // NARROWEST):
        grid = [list(column) for column in zip(*grid, strict=True)]
    table = plain_table(*(Column(Text(heading), overflow="fold") for heading in grid[0]))
    for texts in grid[1:]:
        table.add_row(*texts)
    console.print(f"\n{owner}{report.title}", style="bold")
    console.print(table)
    console.print(report.caption)


def _print_ranking(board: Board, rows: list[Row], console: Console) -> None:
    """Prints the ranking as two tables, because one would not fit 80 columns."""
    threat, ranking = board.threat, ranking_table(board, rows)
    figures = _table([c.name.replace(" ", "\n") for c in ranking.figures] + ["Audited\n(refutes)"])
    budgets = _table(["", *(f"{budget:,}" for budget in threat.budgets)])
    group, beside_published = None, any(row.origin for row in rows)
    for line in ranking.lines:
        if not (row := line.row):
            values = (str(line[ends.certified]) for ends in ranking.budgets)
            budgets.add_row("", str(line[METHOD]), str(line[STATUS]), *values, style="dim")
            continue
        if row.group != group:
            group = row.group
            for table in (figures, budgets):
                table.add_section()
                table.add_row("", f"{group}:", style="bold")
        rank = f"{row.rank} ≈{row.tied_with}" if row.tied_with else str(row.rank or "–")
        new = beside_published and not row.origin
        style = "red" if not row.stands else "bold" if new else None
        name = f"{row.first.method} *" if new else row.first.method
        method = Text.assemble(name, (f" {row.settings}", "dim"))
        cells = (str(line[column]) for column in ranking.figures)
        audited = f"{row.n_audited:,}" + (f" (>{row.detectable})" if row.detectable else "")
        figures.add_row(rank, method, *cells, audited, style=style)
        # Attacks run on fewer examples, so beside a certificate they could seem to cross it.
        end = "certified" if row.certified else "attacked"
        cells = (str(line[getattr(ends, end)]) for ends in ranking.budgets)
        kind = end if row.status == "ok" else row.status
        if threat.budgets:
            budgets.add_row(rank, name, kind, *cells, style=style)

    console.print(figures)
    if threat.budgets:
        console.print(f"\n{threat.metric.capitalize()} by {threat.budget_label}", style="bold")
        console.print(budgets)
    elif len(rows) == 1:
        _print_reports(board, rows, console)
    console.print(f"\n{threat.reading}")
    if beside_published:
        console.print("* marks the rows that were run here. The others are the published board's.")
    if any(row.detectable for row in rows):
        console.print("In brackets: the overclaims that a row's audit would have refuted.")
    if any(row.tied_with for row in rows):
        console.print("≈ names the best rank that a row cannot be told apart from.")
    if floor := floor_text(board, rows):
        console.print(floor)
    if board.trusted_accuracy is not None:
        console.print(
            f"Baseline: ridge regression on the trusted labels alone scores "
            f"{board.trusted_accuracy:.1%}, and no change to the training labels can lower that."
        )
    papers = (str(line[DETAILS]) for line in ranking.lines if line[STATUS] == "published")
    if citations := dict.fromkeys(papers):
        console.print(f"Published: {'. '.join(citations)}.", soft_wrap=True)


def _messages(rows: list[Row]) -> Iterator[str]:
    counts = Counter(message for row in rows for message in row.messages)
    alarms = {message for row in rows if not row.stands for message in row.messages}
    shared = {
        message: "Every row" if count == len(rows) else f"{count} rows"
        for message, count in counts.items()
        if 1 < count == len(rows) or (count > 2 and message not in alarms)
    }
    yield from (f"{whose}: {message}" for message, whose in shared.items())
    for row in rows:
        twins = sum(other.first.method == row.first.method for other in rows) > 1
        name = row.label if twins else row.first.method
        yield from (f"{name} ({row.status}): {m}" for m in row.messages if m not in shared)
        yield from [f"{name}: {row.crossing}"] if row.crossing else ()
        yield from (f"{row.first.method} {remark}" for remark in row.remarks)


def _table(headers: list[str]) -> RichTable:
    numbers = (Column(header, justify="right", no_wrap=True) for header in headers)
    return plain_table(Column("#", no_wrap=True), Column("Method", overflow="fold"), *numbers)
