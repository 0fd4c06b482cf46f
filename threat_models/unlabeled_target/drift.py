"""Which of a table's columns, and which groups, differ between the source and the target."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, kolmogorov

from harness import Report, Split, Splits

COLUMNS, GROUPS = "Columns that moved", "Groups that moved"
CHANCE = 0.05  # that anything is listed although nothing moved
SMALLEST = 0.02  # distance that is listed

Floats = NDArray[np.float64]
Move = tuple[float, float, str]  # a distance from 0 to 1, its p-value, and what changed


def drift_reports(data: Splits) -> list[Report]:
    assert data.reserved is not None
    sides = data.reserved, data.test
    reports = [_columns(data, *sides)] if data.input_names else []
    return reports + ([_groups(data, *sides)] if all(s.group is not None for s in sides) else [])


def _columns(data: Splits, *sides: Split) -> Report:
    before, after = (side.x if side.beside is None else side.beside for side in sides)
    if data.scaling is not None:
        before, after = (x * data.scaling[1] + data.scaling[0] for x in (before, after))
    places: dict[str, list[int]] = defaultdict(list)
    for place, name in enumerate(data.input_names):
        places[name.partition("=")[0]].append(place)
    moves = {}
    for column, own in places.items():
        a, b = before[:, own].numpy(), after[:, own].numpy()
        if "=" in data.input_names[own[0]]:
            names = [f"'{data.input_names[place].partition('=')[2]}'" for place in own]
            a, b = (np.append(x.sum(0), len(x) - x.sum()) for x in (a, b))
            moves[column] = _shares_move(a, b, [*names, "values not seen in training"])
        else:
            moves[column] = _numbers_move(a[:, 0], b[:, 0])
    rows: list[list[Any]] = [
        [data.spellings.get(column, column), distance, change]
        for column, (distance, chance, change) in sorted(moves.items(), key=lambda m: -m[1][0])
        if distance >= SMALLEST and chance < CHANCE / len(moves)
    ]
    return Report(
        title=COLUMNS,
        caption=f"{len(rows)} of {len(moves)} columns moved by more than chance explains. The "
        "distance is the least share of the rows that must change to undo the move.",
        columns=["column", "distance", "change"],
        units={"distance": "share"},
        rows=rows,
        data_columns=["change"],
    )


def _groups(data: Splits, *sides: Split) -> Report:
    names = data.group_names
    before, after = (np.bincount(np.asarray(side.group), minlength=len(names)) for side in sides)
    rows: list[list[Any]] = []
    for name, a, b in zip(names, before, after, strict=True):
        counts = np.array([a, before.sum() - a]), np.array([b, after.sum() - b])
        if _shares_move(*counts, names=[name, name])[1] < CHANCE / len(names):
            rows.append([name, float(a / before.sum()), float(b / after.sum())])
    return Report(
        title=GROUPS,
        caption=f"The shares of {len(rows)} of {len(names)} groups changed by more than chance "
        "explains.",
        columns=["group", "source", "target"],
        units={"source": "share", "target": "share"},
        rows=sorted(rows, key=lambda row: -abs(row[2] - row[1])),
    )


def _shares_move(before: Floats, after: Floats, names: list[str]) -> Move:
    """The total variation distance, and Pearson's test."""
    a, b, both = before / before.sum(), after / after.sum(), before + after
    worth = before.sum() * after.sum() / both.sum()
    statistic = worth * ((a - b)[both > 0] ** 2 / (both[both > 0] / both.sum())).sum()
    most = int(np.abs(a - b).argmax())
    change = f"{names[most]} went from {a[most]:.1%} to {b[most]:.1%} of the rows"
    return np.abs(a - b).sum() / 2, chdtrc(max((both > 0).sum() - 1, 1), statistic), change


def _numbers_move(before: Floats, after: Floats) -> Move:
    """The Kolmogorov-Smirnov distance and test, with gaps as the largest value."""
    a, b = (np.sort(np.nan_to_num(x, nan=np.inf)) for x in (before, after))
    both = np.concatenate([a, b])
    distance = np.abs(
        a.searchsorted(both, "right") / len(a) - b.searchsorted(both, "right") / len(b)
    )
    chance = kolmogorov(distance.max() * np.sqrt(len(a) * len(b) / len(both)))
    gaps = [np.isnan(x).mean() for x in (before, after)]
    if max(gaps) == 1 or abs(gaps[1] - gaps[0]) > distance.max() / 2:
        return distance.max(), chance, f"gaps went from {gaps[0]:.1%} to {gaps[1]:.1%} of the rows"
    old, new = (f"{np.nanmean(x):,.4g} ± {np.nanstd(x):,.3g}" for x in (before, after))
    return distance.max(), chance, f"mean and spread went from {old} to {new}"
