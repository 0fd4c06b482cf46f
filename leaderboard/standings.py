"""A board's rows in ranked order, and what is shown beside them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from harness.leaderboard.cells import Cell
from harness.leaderboard.row import Row
from harness.leaderboard.ties import first_ties
from harness.results.ranking import (
    WORST_FIRST,
    Group,
    Score,
    ranks,
)
from harness.results.records import (
    Board,
    Reference,
    Report,
    settings,
)
from harness.results.store import Results

MOST_OPEN = 6  # with more data sets, a suite shows its reports first and folds its rows


def standings(results: Results) -> list[Row]:
    """Groups records into rows: the ranked ones first, then the others by group."""
    groups: dict[tuple[str, str | None], Row] = {}
    for record in results.records:
        alone = record.key if record.tested else None  # an imported log is a row by itself
        row = Row(results, [record], results.origins.get(record.key))
        row.grid = record.key in results.grids
        if (group := groups.setdefault((row.identity, alone), row)) is not row:
            group.records.append(record)
    rows = list(groups.values())
    _name_apart(rows)
    scores = [None if row.unranked else row.score for row in rows]
    for row, rank in zip(rows, ranks(scores), strict=True):
        row.rank = rank
    rows.sort(key=_position)
    _mark_ties([row for row in rows if row.rank], results.board.threat.higher_is_better)
    return rows


def _name_apart(rows: list[Row]) -> None:
    """Gives rows whose short names are alike longer ones: as written, in full, or with a key."""
    longer: list[Callable[[Row], str]] = [
        lambda row: settings(row.first.written),
        lambda row: row.all_settings,
        lambda row: f"{row.all_settings} #{row.first.key[:6]}",
    ]
    for name in longer:
        names = [(row.first.method, row.settings, row.origin) for row in rows]
        counts = Counter(names)
        for row, short in zip(rows, names, strict=True):
            row.own_settings = name(row) if counts[short] > 1 else row.own_settings


def _position(row: Row) -> tuple[int, int, Score]:
    score = (row.rank,) if row.rank else row.score or (math.inf, math.inf)
    return [None, *Group].index(row.group), -WORST_FIRST.index(row.status), score


def _mark_ties(ranked: list[Row], higher_is_better: bool) -> None:
    def differ(one: int, other: int) -> bool:
        difference = ranked[one].ranking_difference(ranked[other])
        return difference is not None and difference.significant

    places = first_ties([row.interval for row in ranked], higher_is_better, differ)
    for row, place in zip(ranked, places, strict=True):
        row.tied_with = None if place is None else ranked[place].rank


def quoted(board: Board) -> list[tuple[Reference, list[str]]]:
    """Returns the published results that have values at the board's budgets, with the values."""
    budgets = board.threat.budgets

    def percent(value: float | None) -> str:  # with no more digits than were printed
        return "–" if value is None else f"{100 * value:g}"

    return [
        (reference, [percent(reference.values.get(budget)) for budget in budgets])
        for reference in board.references
        if reference.values.keys() & budgets
    ]


def floor_text(board: Board, rows: Sequence[Row]) -> str:
    """States the board's floor in a sentence, if it has one."""
    if board.floor is None:
        return ""
    if not (utility := next((row.utility for row in rows if row.utility), None)):
        return f"The floor on utility is {board.floor:g}. These rows have no measure of it."
    limit = "at least" if utility.higher_is_better else "at most"
    return (
        f"Floor: to be ranked, a row's {utility.label} must be {limit} {utility.show(board.floor)}."
    )


def trusted_text(board: Board) -> str:
    """States the baseline of a board that grants trusted labels."""
    if board.trusted_accuracy is None:
        return ""
    return (
        f"Baseline: ridge regression on the trusted labels alone scores "
        f"{board.trusted_accuracy:.1%}, and no change to the training labels can lower that."
    )


def figure_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.figures))


def side_by_side(rows: Sequence[Row]) -> Report | None:
    """Tabulates the figures of unranked rows, with a column for each row."""
    if not (names := figure_names(rows)):
        return None
    seeds = len(rows[0].board.seeds)
    return Report(
        title="Side by side",
        caption=f"Means over {seeds} seeds, ± their standard deviation." if seeds > 1 else "",
        columns=["", *(row.label for row in rows)],
        rows=[[n, *(row.figures.get(n, Cell(None)).with_spread for row in rows)] for n in names],
    )
