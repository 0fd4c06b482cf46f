"""Real shifts beside the bounds: on a board, and for every threat model on one page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.results.cells import Cell
from harness.results.records import Coverage, Entry, Report
from harness.results.row import Row

JUDGED = ("covered", "not covered")
CAPTION = (
    "Needed is the least budget whose set holds the best match to the real target, with a "
    "bootstrap interval. Certified is the row's bound at that budget, from the source alone, and "
    "its range is over that interval. A target is covered unless what was observed is clearly "
    "worse. A miss means that the shift did something which the threat model does not describe. "
    "It never refutes a method."
)


@dataclass(frozen=True)
class RealShift:
    """One row on one real target, over its seeds."""

    row: Row
    target: str
    budget: Cell
    certified: Cell
    observed: Cell
    outcome: str  # that of most seeds
    remark: str

    @classmethod
    def over(cls, row: Row, seeds: Sequence[Coverage]) -> Self:
        def mean(cells: list[Cell]) -> Cell:
            unit = "share" if cells[0].unit == "share" else "number"
            own = Cell.over([(cell.value, cell.interval) for cell in cells], unit)  # type: ignore[arg-type]
            return Cell(own.value, own.unit, own.interval)

        [(outcome, count)] = Counter(each.outcome for each in seeds).most_common(1)
        agreed = f"With {count} of {len(seeds)} seeds. " if count < len(seeds) else ""
        cells = (
            mean([getattr(s, key) for s in seeds]) for key in ("budget", "certified", "observed")
        )
        budget, certified, observed = cells
        return cls(
            row, seeds[0].target, budget, certified, observed, outcome, agreed + seeds[0].left_out
        )

    @property
    def name(self) -> str:
        source, _, held_out = self.row.board.dataset.partition(" → ")
        return " → ".join(filter(None, [source, self.target or held_out]))

    @property
    def gap(self) -> Cell:
        """How much better the target was than its bound."""
        if self.certified.value is None or self.observed.value is None:
            return Cell(None)
        sign = 1 if self.row.board.threat.higher_is_better else -1
        return Cell(sign * (self.observed.value - self.certified.value), self.observed.unit)


def by_target(rows: Sequence[Row]) -> dict[str, list[RealShift]]:
    """The rows of one data set, in their order, on each of its targets."""
    found: dict[str, list[RealShift]] = {}
    for row in (row for row in rows if row.stands and not row.is_oracle):
        for seeds in zip(*(record.summary.coverage for record in row.records), strict=False):
            found.setdefault(seeds[0].target, []).append(RealShift.over(row, seeds))
    return found


def coverage_report(rows: Sequence[Row]) -> Report | None:
    shifts = [shift for alike in by_target(rows).values() for shift in alike]
    if not shifts:
        return None
    board, named = rows[0].board, any(shift.target for shift in shifts)
    twins = Counter(row.first.method for row in rows)

    def entries(s: RealShift) -> list[Entry]:
        cells = s.budget, s.certified, s.observed, s.gap
        name = s.row.label if twins[s.row.first.method] > 1 else s.row.first.method
        return [*[s.target] * named, name, *cells, s.outcome, s.remark]

    figures = ["certified", "observed", "gap"]
    return Report(
        title=f"Does it cover the real shift? {board.dataset}",
        caption=f"In {board.threat.metric}. {CAPTION}",
        columns=[
            *["target"] * named,
            "method",
            "needed",
            *figures,
            "outcome",
            "what the match leaves out",
        ],
        units=dict.fromkeys(figures, board.threat.unit),
        rows=list(map(entries, shifts)),
    )


@dataclass(frozen=True)
class ShiftSummary:
    """A real shift under one threat model, as its board's best row met it."""

    page: str
    best: RealShift
    covered: int  # rows
    judged: int

    @classmethod
    def of(cls, page: str, shifts: list[RealShift]) -> Self:
        outcomes = Counter(shift.outcome for shift in shifts)
        return cls(page, shifts[0], outcomes["covered"], sum(outcomes[each] for each in JUDGED))


def findings(
    boards: Sequence[tuple[str, Sequence[Row]]],
) -> dict[str, dict[str, list[ShiftSummary]]]:
    """By real shift and then by threat model, from each page's name and rows on one data set."""
    found: dict[str, dict[str, list[ShiftSummary]]] = {}
    for page, rows in boards:
        for shifts in by_target(rows).values():
            own = found.setdefault(shifts[0].name, {})
            own.setdefault(rows[0].board.threat.title, []).append(ShiftSummary.of(page, shifts))
    return dict(sorted(found.items()))
