"""A board, in the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from harness.leaderboard.standings import Cell, Row, figure_names, quoted, standings
from harness.store import Results


def terminal() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    return console


def plain_table(*columns: Column | str) -> Table:
    return Table(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
    )


def print_board(results: Results) -> None:
    """Two tables, as one would not fit 80 columns."""
    board, rows, console = results.board, standings(results), terminal()
    threat, names = board.threat, figure_names(rows)
    figures = _table([name.replace(" ", "\n") for name in names])
    budgets = _table(["", *(f"{budget:,}" for budget in threat.budgets)])
    for row in rows:
        rank, style = str(row.rank or "–"), None if row.stands else "red"
        method = Text.assemble(row.first.method, (f" {row.settings}", "dim"))
        cells = (str(row.figures.get(name, Cell(None))) for name in names)
        figures.add_row(rank, method, *cells, style=style)
        # Attacks run on fewer examples, so beside a certificate they could seem to cross it.
        end = "certified" if row.first.role == "certifies" else "attacked"
        cells = (str(getattr(point, end)) for point in row.points)
        kind = end if row.status == "ok" else row.status
        budgets.add_row(rank, row.first.method, kind, *cells, style=style)
    for reference, values in quoted(board):
        budgets.add_row("", reference.name, "published", *values, style="dim")

    console.print(f"\n{board.name}: {threat.title} on {board.dataset}", style="bold")
    console.print(figures)
    console.print(f"\n{threat.metric.capitalize()} by {threat.budget_label}", style="bold")
    console.print(budgets)
    console.print(f"\nCertified on {board.n:,} test examples; attacked on those audited.")
    if citations := dict.fromkeys(reference.citation for reference, _ in quoted(board)):
        console.print(f"Published: {'. '.join(citations)}.", soft_wrap=True)
    for line in _messages(rows):
        console.print(line, soft_wrap=True)


def _messages(rows: list[Row]) -> Iterator[str]:
    shared = [m for m in rows[0].messages if all(m in r.messages for r in rows)] if rows[1:] else []
    yield from (f"Every row: {message}" for message in shared)
    for row in rows:
        twins = sum(other.first.method == row.first.method for other in rows) > 1
        name = f"{row.first.method} {row.settings}" if twins else row.first.method
        yield from (f"{name} ({row.status}): {m}" for m in row.messages if m not in shared)


def _table(headers: list[str]) -> Table:
    numbers = (Column(header, justify="right", no_wrap=True) for header in headers)
    return plain_table(Column("#", no_wrap=True), Column("Method", overflow="fold"), *numbers)
