"""Decides which rows may be ranked, and ranks them. Every ranked table uses these rules."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from harness.results.records import NEVER_RANKED, Record

Score = tuple[float, ...]  # lower is better, and later entries break ties


def eligible(records: Iterable[Record]) -> bool:
    """Tells whether a row with these records may be ranked. Oracles and references may not."""
    return all(NEVER_RANKED.isdisjoint(record.uses) for record in records)


def ranks(scores: Sequence[Score | None]) -> list[int | None]:
    """Ranks scores as in 1, 2, 2, 4, ignoring rounding errors. None gets no rank."""
    rounded = [score and tuple(round(value, 9) for value in score) for score in scores]
    ordered = sorted(filter(None, rounded))
    return [1 + bisect_left(ordered, score) if score else None for score in rounded]
