"""Groups a board's records into rows, and ranks them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from harness.results.ranking import WORST_FIRST, Group, Score, rank
from harness.results.records import format_settings
from harness.results.row import Row
from harness.results.store import Results


def standings(results: Results) -> list[Row]:
    """The rows on one data set: the ranked ones first, then the others by group."""
    rows = rank(rows_of(results), results.board.threat.higher_is_better)
    return sorted(rows, key=_position)


def rows_of(results: Results) -> list[Row]:
    """The rows on one data set, in the suite's order."""
    groups: dict[tuple[str, str | None], Row] = {}
    for record in results.records:
        alone = record.key if record.tested else None  # an imported log is a row by itself
        row = Row(results, [record], results.origins.get(record.key), record.key in results.grids)
        if (group := groups.setdefault((row.identity, alone), row)) is not row:
            group.records.append(record)
    _name_apart(rows := list(groups.values()))
    return rows


def across(sections: Sequence[Sequence[Row]]) -> dict[str, dict[int, Row]]:
    """By a row's identity, and then by the place of each data set on which it ran."""
    found: dict[str, dict[int, Row]] = {}
    for place, rows in enumerate(sections):
        for row in rows:
            found.setdefault(row.identity, {})[place] = row
    return found


def _name_apart(rows: list[Row]) -> None:
    """Gives rows whose short names are alike longer ones: as written, in full, or with a key."""
    longer: list[Callable[[Row], str]] = [
        lambda row: format_settings(row.first.written),
        lambda row: row.all_settings,
        lambda row: f"{row.all_settings} #{row.first.key[:6]}",
    ]
    for name in longer:
        labels = [row.label for row in rows]
        counts = Counter(labels)
        for row, label in zip(rows, labels, strict=True):
            row.own_settings = name(row) if counts[label] > 1 else row.own_settings


def _position(row: Row) -> tuple[int, int, Score]:
    sign = -1 if row.board.threat.higher_is_better else 1
    merit = (row.rank,) if row.rank else tuple(sign * value for value in row.merit or ())
    return [None, *Group].index(row.group), -WORST_FIRST.index(row.status), merit or (math.inf,) * 2
