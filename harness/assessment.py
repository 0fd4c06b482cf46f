"""A threat model's findings about a whole model, and the verdict and summary that follow."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, final

import pandas as pd

from harness.data import Splits
from harness.method import seed_globals
from harness.records import (
    Basis,
    Exhibit,
    Figure,
    Interval,
    Point,
    Record,
    Report,
    Summary,
    Verdict,
)
from harness.threat import AuditLimits, Measurement, ThreatModel
from harness.trial import Trial

ROUNDING = 1e-9


@dataclass(frozen=True)
class Bound:
    """The two ends at one budget."""

    certified: float | None
    attacked: float
    interval: Interval | None  # 95%, about `attacked`; None if that is no estimate
    witness: dict[str, Any]
    slack: float = 0  # how far chance could take `attacked` past a sound certificate
    on_sample: float | None = None  # what is certified for the very examples that were attacked

    @property
    def audited(self) -> float | None:
        return self.certified if self.on_sample is None else self.on_sample

    def ends(self, higher_is_better: bool) -> tuple[float, float] | None:
        """The one that should be lower, and the other."""
        if self.audited is None:
            return None
        return (self.audited, self.attacked) if higher_is_better else (self.attacked, self.audited)

    def beaten(self, higher_is_better: bool = True) -> bool:
        low, high = self.ends(higher_is_better) or (0, 0)
        return low > high + self.slack + ROUNDING

    def tightness(self, higher_is_better: bool = True) -> float | None:
        ends = self.ends(higher_is_better)
        # At most 1: a sampled witness falls on either side of an exact bound.
        return ends and (ends[0] / ends[1] if ends[0] < ends[1] and ends[1] else 1.0)


@dataclass(frozen=True)
class Assessment:
    basis: Basis | None = None
    bounds: list[Bound] = field(default_factory=list)  # by budget; none if it reaches no bracket
    n_audited: int = 0
    figures: list[Figure] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    refutations: list[str] = field(default_factory=list)  # other than a bound's crossed ends
    exhibits: list[Exhibit] = field(default_factory=list)
    table: pd.DataFrame | None = None  # raw output, stored with the record


class AssessedThreat(ThreatModel):
    """It gives the ends of a bracket. Comparing them is done here, alike for all."""

    ranked_by = "Certified worst case"

    def concluded(self, found: Assessment, diagnostics: dict[str, float]) -> Measurement:
        threat = self.describe()
        bounds = dict(zip(self.budgets, found.bounds, strict=True)) if found.bounds else {}
        form = ".2%" if threat.unit == "share" else ".6g"
        refutations = found.refutations + [
            f"At {budget:g} ({threat.budget_label}) the certificate is "
            f"{bound.audited:{form}}, but its witness gives {bound.attacked:{form}}."
            for budget, bound in bounds.items()
            if bound.beaten(threat.higher_is_better)
        ]
        verdict = Verdict(
            status="refuted" if refutations else "ok",
            message=" ".join(refutations[-1:] or found.caveats),
            basis=found.basis,
            refits=len(bounds),
        )
        points = self.points(found.bounds)
        summary = Summary(
            n_audited=found.n_audited,
            figures=[*found.figures, *self._headline(points)],
            points=points,
            curve=[point.model_copy(update={"witness": None}) for point in points],
            reports=found.reports,
            exhibits=found.exhibits,
            diagnostics=diagnostics,
        )
        return Measurement(verdict, summary, pd.DataFrame() if found.table is None else found.table)

    def points(self, bounds: Sequence[Bound]) -> list[Point]:
        if not bounds:
            return [Point(budget=budget) for budget in self.budgets]
        higher_is_better = self.describe().higher_is_better
        return [
            Point(
                budget=budget,
                certified=bound.certified,
                certified_audited=bound.audited,
                attacked=bound.attacked,
                attacked_interval=bound.interval,
                tightness=bound.tightness(higher_is_better),
                witness=bound.witness,
            )
            for budget, bound in zip(self.budgets, bounds, strict=True)
        ]

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        summary, higher_is_better = record.summary, self.describe().higher_is_better
        if [point.budget for point in summary.points] != self.budgets:
            raise ValueError("its budgets are not the board's")
        for point in summary.points:
            if point.certified is None:
                continue
            if point.attacked is None:
                raise ValueError(f"its certificate has no witness at {point.budget:g}")
            low, high = point.attacked_interval or (point.attacked, point.attacked)
            room = 2 * (high - low) + ROUNDING  # more than any slack that the audit allows
            if point.certified > high + room if higher_is_better else point.certified < low - room:
                raise ValueError(f"its witness beats its certificate at {point.budget:g}")
        summary = summary.with_figures(self._headline(summary.points))
        return summary.model_copy(update={"curve": summary.points})

    def _headline(self, points: list[Point]) -> list[Figure]:
        if not points:
            return []
        last, unit = points[-1], self.describe().unit
        interval = last.attacked_interval
        return [
            Figure(name=self.ranked_by, unit=unit, value=last.certified),
            Figure(name="Under its witness", unit=unit, value=last.attacked, interval=interval),
            Figure(name="Tightness", unit="ratio", value=last.tightness),
        ]


class ProcedureThreat(AssessedThreat):
    """One whose methods are no classifiers, but subclasses of the `Procedure` that it `takes`."""

    @abstractmethod
    def assess(self, trial: Trial, data: Splits) -> Assessment: ...

    @final
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        seed_globals(trial.train.seed, trial.train.x)
        return self.concluded(self.assess(trial, data), {})
