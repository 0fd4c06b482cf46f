"""Two rows side by side, with paired tests on their test examples."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from harness.errors import InputError, suggest
from harness.leaderboard.table import NOTHING
from harness.results import paired
from harness.results.paired import Answers, Difference
from harness.results.row import Row
from harness.results.standings import standings
from harness.results.store import Results
from harness.utils.intervals import Floats

Lines = list[dict[str, Any]]

MOST_PAIRED = 60  # rows, whose pairs a page holds


def comparison_table(suites: Sequence[Results], names: Sequence[str], examples: bool) -> Lines:
    """Compares two named rows on each data set that has both: by measure, or by example."""
    sections = [standings(section) for suite in suites for section in suite.by_dataset()]
    found = [[_named(rows, name) for name in names] for rows in sections]
    for place, name in enumerate(names):
        if not any(pair[place] for pair in found):
            known = {row.first.method for rows in sections for row in rows}
            raise InputError(f"no row is named '{name}'. {suggest(name, known)}")
    pairs = [(first, second) for first, second in found if first and second]
    if not pairs:
        raise InputError("these two rows are not on one board.")
    return [
        {"suite": first.board.name, "dataset": first.board.dataset} | line
        for first, second in pairs
        for line in (_differing if examples else _measured)(first, second)
    ]


def _named(rows: Sequence[Row], name: str) -> Row | None:
    """Finds a row by its rank, or by its method and enough of its settings."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"[^\s,()]+", text))

    found = [row for row in rows if name in (str(row.rank), row.label)] or [
        row
        for row in rows
        if words(row.first.method) <= words(name) <= words(f"{row.label} {row.all_settings}")
    ]
    if len(found) > 1:
        listed = "; ".join(row.label for row in found[:10])
        raise InputError(f"'{name}' names several rows. Write one of: {listed}.")
    return found[0] if found else None


def _answers(first: Row, second: Row) -> tuple[Answers, Answers]:
    for row in (first, second):
        if not row.stands:
            raise InputError(f"{row.label} has no valid result: its status is {row.status}.")
    if not (first.answers and second.answers):
        raise InputError(f"{first.board.name} keeps no results by example for these rows.")
    if not first.answers.pairs_with(second.answers):
        raise InputError(f"{first.label} and {second.label} were tested on other examples.")
    return first.answers, second.answers


def _shares(first: Row, second: Row) -> Iterator[tuple[str, float | None, Floats, Floats]]:
    one, other = _answers(first, second)
    yield "accuracy", None, one.correct, other.correct
    for budget in first.board.threat.budgets if first.has_radii and second.has_radii else ():
        yield "certified accuracy", budget, one.certified(budget), other.certified(budget)


def _measured(first: Row, second: Row) -> Lines:
    def line(name: str, budget: float | None, a: Floats, b: Floats, found: Difference) -> Any:
        gain = a.mean(0) - b.mean(0)
        counted = a.ndim == 2
        return {
            "measure": name,
            "budget": budget,
            "first": float(a.mean()),
            "second": float(b.mean()),
            "difference": found.value,
            "low": found.interval[0],
            "high": found.interval[1],
            "p_value": found.p_value,
            "significant": found.significant,
            "only_first": int((gain > 0).sum()) if counted else None,
            "only_second": int((gain < 0).sum()) if counted else None,
        }

    table = [line(*each, paired.of_means(*each[2:])) for each in _shares(first, second)]
    if found := first.ranking_difference(second):
        one, other = (np.array([(row.ranking_figure or NOTHING).value]) for row in (first, second))
        table.insert(0, line(first.board.threat.ranked_by.lower(), None, one, other, found))
    return table


def _differing(first: Row, second: Row) -> Lines:
    index = _answers(first, second)[0].index[0]
    return [
        {"measure": name, "budget": budget, "index": int(index[place])}
        | {"first": float(one[:, place].mean()), "second": float(other[:, place].mean())}
        for name, budget, one, other in _shares(first, second)
        for place in np.flatnonzero(one.mean(0) != other.mean(0))
    ]


def comparable(rows: Sequence[Row]) -> list[Row]:
    """The valid rows that were tested on the same examples as the best one, if there are two."""
    known = [(row, row.answers) for row in rows if row.stands and row.answers]
    alike = [row for row, own in known if own.pairs_with(known[0][1])]
    return alike if alike[1:] else []


def page_data(rows: dict[str, Row]) -> dict[str, Any]:
    """What compare.js needs to repeat these tests for any two of the rows, by their ids."""
    known = {name: (row, row.answers) for name, row in rows.items() if row.answers}
    first, answers = next(iter(known.values()))
    threat = first.board.threat

    def packed(row: Row, own: Answers) -> dict[str, Any]:
        # A character per example: 0 if it is wrong, else 1 + the budgets that are certified.
        levels = own.correct + sum(own.certified(budget) for budget in threat.budgets)
        text = ["".join(map(chr, seed)) for seed in (ord("0") + levels.astype(int)).tolist()]
        return {"name": row.label, "levels": text, "radii": row.has_radii}

    def ranked(row: Row, other: Row) -> dict[str, Any] | None:
        cells, found = (row.ranking_figure, other.ranking_figure), row.ranking_difference(other)
        if not (found and cells[0] and cells[1]) or (row.has_radii and other.has_radii):
            return None
        values = [cell.value for cell in cells if cell]
        return {"values": values, "interval": found.interval, "p": found.p_value}

    # The script computes the mean of certified accuracies itself, and cannot compute a bound.
    bounded = [(name, row) for name, row in rows.items() if not row.has_radii][:MOST_PAIRED]
    return {
        "rankedBy": f"{threat.ranked_by}{' (%)' * (threat.unit == 'share')}",
        "scale": 100 if threat.unit == "share" else 1,
        "higherIsBetter": threat.higher_is_better,
        "bounds": {f"{a} {b}": ranked(x, y) for (a, x), (b, y) in combinations(bounded, 2)},
        "index": answers.index[0].tolist(),
        "budgets": threat.budgets,
        "z": paired.Z,
        "seedFactor": paired.seed_factor(len(first.board.seeds)),
        "rows": {name: packed(*pair) for name, pair in known.items()},
    }
