"""What a threat model found out about a model: the two ends of its bracket, and the evidence."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd
from torch import Tensor

from harness.results.records import (
    Basis,
    Coverage,
    Exhibit,
    Figure,
    Interval,
    Record,
    Report,
    Utility,
)

ROUNDING = 1e-9


@dataclass(frozen=True)
class Bound:
    """A certificate and the attack on it: at one budget, or on one example."""

    certified: float | None
    attacked: float | None  # None if nothing could be replayed
    interval: Interval | None  # 95%, about `attacked`; None if that is no estimate
    witness: dict[str, Any]
    slack: float = 0  # how far chance or rounding could take `attacked` past a sound certificate
    on_sample: float | None = None  # what is certified for the very examples that were attacked
    certified_interval: Interval | None = None  # 95%, if `certified` is a share of test examples

    @property
    def audited(self) -> float | None:
        return self.certified if self.on_sample is None else self.on_sample

    def ends(self, higher_is_better: bool) -> tuple[float, float] | None:
        """The end that should be lower, then the other. None unless there are both."""
        if self.audited is None or self.attacked is None:
            return None
        return (self.audited, self.attacked) if higher_is_better else (self.attacked, self.audited)

    def beaten(self, higher_is_better: bool = True) -> bool:
        ends = self.ends(higher_is_better)
        return ends is not None and ends[0] > ends[1] + self.slack + ROUNDING

    def excuse(self, higher_is_better: bool = True) -> Self:
        """Gives it the least slack that leaves it unbeaten. Records do not keep the true one."""
        low, high = self.ends(higher_is_better) or (0, 0)
        return replace(self, slack=max(low - high, 0))

    def as_reported(self, higher_is_better: bool = True) -> Self:
        """With the certificate that a board shows as its end, unless the sample's is beaten."""
        return self if self.beaten(higher_is_better) else replace(self, on_sample=None)

    def detectable(self, higher_is_better: bool = True) -> float | None:
        """The smallest share by which a more generous certificate would have been beaten."""
        ends = self.ends(higher_is_better)
        if not (ends and self.audited and math.isfinite(room := ends[1] + self.slack - ends[0])):
            return None
        return max(room, 0) / abs(self.audited)

    def tightness(self, higher_is_better: bool = True) -> float | None:
        if not (ends := self.ends(higher_is_better)) or self.beaten(higher_is_better):
            return None
        # At most 1: a sampled witness falls on either side of an exact bound.
        return ends[0] / ends[1] if ends[0] < ends[1] and ends[1] else 1.0


@dataclass(frozen=True)
class Assessment:
    basis: Basis | None = None
    # By budget, or none if it reaches no bracket. Radii are by example until they are tallied.
    bounds: list[Bound] = field(default_factory=list)
    n_audited: int = 0
    figures: list[Figure] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    refutations: list[str] = field(default_factory=list)  # other than a bound's crossed ends
    exhibits: list[Exhibit] = field(default_factory=list)
    table: pd.DataFrame | None = None  # raw output, stored with the record
    replays: int | None = None  # by default, one for each bound
    unaudited: str = ""  # why these attacks could not have refuted anything, as a sentence
    utility: list[Utility] = field(default_factory=list)  # a row must be useful to be ranked
    # For paired tests of rows: a term for each example of each independent sample. But for a
    # constant, the sum of the samples' means is about the certificate at the largest budget.
    terms: list[Tensor] = field(default_factory=list)

    # The harness fills in the rest. `Summary` says what they are.
    diagnostics: dict[str, float] = field(default_factory=dict)
    attacks: dict[str, int] = field(default_factory=dict)
    curve: dict[float, Bound] = field(default_factory=dict)  # by default, `bounds`
    radii: list[tuple[float, float]] = field(default_factory=list)
    examples: list[Exhibit] = field(default_factory=list)
    stopped_early: bool = False
    coverage: list[Coverage] = field(default_factory=list)

    @classmethod
    def stated_by(cls, record: Record, table: pd.DataFrame) -> Self:
        """What a stored record says."""
        summary = record.summary
        return cls(
            basis=record.verdict.basis,
            bounds=[
                Bound(
                    *(point.certified, point.attacked, point.attacked_interval),
                    point.witness or {},
                    on_sample=point.certified_audited,
                )
                for point in summary.points
            ],
            n_audited=summary.n_audited,
            figures=summary.figures,
            reports=summary.reports,
            exhibits=summary.exhibits,
            table=table,
            unaudited=record.verdict.unaudited,
            utility=summary.utility,
            diagnostics=summary.diagnostics,
            attacks=summary.attacks,
            coverage=summary.coverage,
        )


def merge_figures(*lists: list[Figure]) -> list[Figure]:
    """Each name keeps its first place, and its last value."""
    return list({figure.name: figure for figures in lists for figure in figures}.values())
