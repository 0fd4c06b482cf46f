"""Decides which rows may be ranked, and ranks them. Every ranked table uses these rules."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Self, TypeVar

from harness.results.records import (
    MEAN_CERTIFIED,
    NEVER_RANKED,
    Board,
    Interval,
    Record,
    ThreatDescription,
    Utility,
)

Score = tuple[float, ...]  # later entries break ties

ROUNDING = 1e-9
WORST_FIRST = ("refuted", "failed", "assumption_violated", "incomplete", "imported", "ok")
INVALID = {
    "refuted": "its certificate was refuted",
    "failed": "its job failed",
    "assumption_violated": "the assumption of its certificate was violated",
    "incomplete": "some of its seeds have no result",
}


class Group(StrEnum):
    """The headings under which a board lists its unranked rows, in their order."""

    UNRANKED = "Not ranked"
    VACUOUS = "Vacuous"
    UNAUDITED = "Not audited"
    IMPORTED = "Imported"
    INVALID = "No valid result"


@dataclass(frozen=True)
class Unranked:
    reason: str  # a sentence
    group: Group = Group.UNRANKED


@dataclass(eq=False, kw_only=True)
class Contender:
    """A line of any ranked table. `rank` fills in its fields."""

    rank: int | None = None
    tied_with: int | None = None  # the best rank that it cannot be told apart from

    @property
    def score(self) -> Score | None:
        """What it is ranked by, or None if it gets no rank."""
        raise NotImplementedError

    @property
    def interval(self) -> Interval:
        """Of the score's first entry. Lines whose intervals are apart differ in any test."""
        return -math.inf, math.inf

    def differs_from(self, other: Self) -> bool:
        """Whether a paired test tells the two apart, although their intervals overlap."""
        return False


C = TypeVar("C", bound=Contender)


def rank(lines: Sequence[C], higher_is_better: bool) -> list[C]:
    """Ranks as in 1, 2, 2, 4, and marks ties. The unranked lines come last, in their order."""
    sign = -1 if higher_is_better else 1
    scores = [(score := line.score) and tuple(round(sign * v, 9) for v in score) for line in lines]
    ordered = sorted(filter(None, scores))
    for line, own in zip(lines, scores, strict=True):
        line.rank = 1 + bisect_left(ordered, own) if own else None
    lines = sorted(lines, key=lambda line: line.rank or math.inf)
    ends = [sorted(sign * end for end in line.interval) for line in lines[: len(ordered)]]
    worst: list[float] = []  # of the lines so far, so this never falls
    for place, (line, (best, own_worst)) in enumerate(zip(lines, ends, strict=False)):
        near = (lines[p] for p in range(bisect_left(worst, best), place) if ends[p][1] >= best)
        line.tied_with = next((other.rank for other in near if not other.differs_from(line)), None)
        worst.append(max([own_worst, *worst[-1:]]))
    return lines


def status_of(records: Sequence[Record], board: Board) -> str:
    """Returns the worst status among a row's seeds."""
    statuses: list[str] = [record.verdict.status for record in records]
    if records[0].tested is None and len(records) < len(board.seeds):
        statuses.append("incomplete")
    return min(statuses, key=WORST_FIRST.index)


def eligible(records: Iterable[Record]) -> bool:
    """Tells whether these records are of a real method, and not of an oracle or a reference."""
    return all(NEVER_RANKED.isdisjoint(record.uses) for record in records)


def why_unranked(
    records: Sequence[Record], board: Board, *, grid: bool = False, certificate: bool = True
) -> Unranked | None:
    """Says why a row gets no rank, given its records on one data set. None means that it does.

    `grid` marks a submitted grid. A table of observed accuracies needs no `certificate`.
    """
    status = status_of(records, board)
    if status in INVALID:
        return Unranked(f"Not ranked: {INVALID[status]}.", Group.INVALID)
    if status == "imported" or records[0].tested:
        return Unranked(f"Not ranked: {_imported(records[0], board)}.", Group.IMPORTED)
    if not board.threat.ranked_by:
        return Unranked("Not ranked: this threat model gives reports, and no ranking.")
    if "test_rows" in records[0].uses:
        return Unranked(
            "Not ranked: it may have been fitted on the test rows. Give the data set a 'test' file "
            "or, if the model saw no row of it, set its 'unseen: true'."
        )
    if not eligible(records):
        return Unranked("Not ranked: it is an oracle or a reference.")
    if certificate and not all(map(_certified, records)):
        return Unranked("Not ranked: it has no certificate.")
    if cause := _trivial(records) or _under_floor(records, board.floor):
        return Unranked(f"Not ranked: {cause}.")
    for record in records:
        if record.verdict.unaudited:
            return Unranked(record.verdict.unaudited, Group.UNAUDITED)
        if certificate and not record.summary.n_audited:
            return Unranked("Not audited: no example was attacked.", Group.UNAUDITED)
    if grid:
        return Unranked(
            "Not ranked: the submissions have several settings of this method, scored on the test "
            "set. Submit one setting, or a search."
        )
    return _vacuous(records, board.threat) if certificate else None


def grid_keys(records: Sequence[Record]) -> set[str]:
    """Finds the records of the methods that have several settings on one data set."""
    entered = [record for record in records if eligible([record])]
    settings = defaultdict(set)
    for record in entered:
        settings[record.method].add(record.identity)
    return {record.key for record in entered if len(settings[record.method]) > 1}


def mean_utility(records: Sequence[Record]) -> Utility | None:
    """Averages a row's first measure of utility over its seeds. The floor applies to this."""
    firsts = [utility for record in records for utility in record.summary.utility[:1]]
    if len(firsts) < len(records):
        return None
    mean = fmean(utility.value for utility in firsts)
    return firsts[0].model_copy(update={"value": mean, "interval": None})


def _certified(record: Record) -> bool:
    return any(point.certified is not None for point in record.summary.points)


def _vacuous(records: Sequence[Record], threat: ThreatDescription) -> Unranked | None:
    """At budget 0 a radius says no more than accuracy does."""
    values = [f.value for r in records for f in r.summary.figures if f.name == threat.ranked_by]
    if None in values:
        return Unranked("Not ranked: it has no certificate at the largest budget.")
    if threat.ranked_by == MEAN_CERTIFIED and any(threat.budgets) and any(values):
        points = (p for r in records for p in [*r.summary.curve, *r.summary.points])
        values = [point.certified for point in points if point.budget]
        values += [radius for r in records for radius, _ in r.summary.radii]  # shorter than those
    sign, worst = 1 if threat.higher_is_better else -1, threat.worst
    if any(value is not None and sign * value > sign * worst + ROUNDING for value in values):
        return None
    return Unranked("Not ranked: its certificate is vacuous.", Group.VACUOUS)


def _imported(record: Record, board: Board) -> str:
    tested = record.tested or board.tested
    if tested.examples != board.examples:
        return f"measured on other test examples ({tested.n:,})"
    if tested != board.tested:
        return f"measured at alpha {tested.alpha:g}"
    return "it is self-reported, and was not attacked"


def _clearly_useful(utility: Utility) -> bool:
    """Tells whether the whole interval is better than the trivial answer, if that is known."""
    if utility.trivial is None:
        return True
    ends = utility.interval or (utility.value,)
    return all(utility.sign * (end - utility.trivial) > ROUNDING for end in ends)


def _trivial(records: Sequence[Record]) -> str:
    """Every seed must be useful: one constant model's huge radius would carry the mean."""
    for record in records:
        if (measures := record.summary.utility) and not any(map(_clearly_useful, measures)):
            first = measures[0]
            seed = f"with seed {record.seed}, " if records[1:] else ""
            ends = " to ".join(map(first.show, first.interval or ()))
            return (
                f"{seed}its {first.label}, {first.show(first.value)}"
                f"{f' ({ends})' if ends else ''}, is not clearly better than "
                f"{first.trivial_answer} ({first.show(first.trivial or 0)})"
            )
    return ""


def _under_floor(records: Sequence[Record], floor: float | None) -> str:
    mean = mean_utility(records)
    if floor is None or mean is None or mean.sign * (mean.value - floor) >= -ROUNDING:
        return ""
    return (
        f"its {mean.label}, {mean.show(mean.value)}, is worse than this board's floor of "
        f"{mean.show(floor)}"
    )
