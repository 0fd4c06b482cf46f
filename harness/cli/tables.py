"""A board, in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from harness.leaderboard.standings import Cell, figure_names, standings
from harness.store import Results


def terminal() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    return console


def plain_table(*headers: str, numbers: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def print_board(results: Results) -> None:
    board, rows, console = results.board, standings(results), terminal()
    threat, names = board.threat, figure_names(rows)
    headers = [name.replace(" ", "\n") for name in names]
    table = plain_table("#", "Method", numbers=[*headers, "", *(f"{b:,}" for b in threat.budgets)])
    for row in rows:
        # Attacks run on fewer examples, so beside a certificate they would seem to cross it.
        end = "certified" if row.first.role == "certifies" else "attacked"
        table.add_row(
            str(row.rank or "–"),
            "\n".join(filter(None, [row.first.method, row.settings])),
            *(str(row.figures.get(name, Cell(None))) for name in names),
            end if row.status == "ok" else row.status,
            *(str(getattr(point, end)) for point in row.points),
            style=None if row.status == "ok" else "red",
        )
    console.print(f"\n{board.name}: {threat.title} on {board.dataset}\n", style="bold")
    console.print(table)
    console.print(
        f"\nOn the right, {threat.metric} by {threat.budget_label}: certified on {board.n:,} test "
        "examples, or attacked on those audited."
    )
    for row in rows:
        for message in row.messages:
            console.print(f"{row.first.method} ({row.status}): {message}", soft_wrap=True)
