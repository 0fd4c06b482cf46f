"""Threat models whose certificate is one bound per budget, on a whole model."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import final

import pandas as pd

from harness.audit.assessment import ROUNDING, Assessment, Bound
from harness.audit.verdict import decide
from harness.contracts.method import seed_globals
from harness.contracts.splits import Splits
from harness.contracts.threat import AuditLimits, Measurement, ThreatModel
from harness.contracts.trial import Trial
from harness.results.records import Figure, Point, Record, Summary


class BoundThreat(ThreatModel):
    """Turns an `Assessment` into a record. Without budgets, it may hold one bound."""

    ranked_by = "Certified worst case"

    def concluded(self, found: Assessment, diagnostics: dict[str, float]) -> Measurement:
        points = self.points(found.bounds)
        verdict = decide(
            found,
            self.describe().higher_is_better,
            lambda position: self.explain(points[position].budget, found.bounds[position]),
        )
        summary = Summary(
            n_audited=found.n_audited,
            figures=[*found.figures, *self.headline(points)],
            points=points,
            curve=self._curve(points),
            reports=found.reports,
            exhibits=found.exhibits,
            diagnostics=diagnostics,
            utility=found.utility,
            attacks=Counter(b.witness["attack"] for b in found.bounds if "attack" in b.witness),
        )
        return Measurement(verdict, summary, pd.DataFrame() if found.table is None else found.table)

    def explain(self, budget: float | None, bound: Bound) -> str:
        """The row's message, if this bound is beaten."""
        threat = self.describe()
        form = ".2%" if threat.unit == "share" else ".6g"
        where = "Here" if budget is None else f"At {budget:g} ({threat.budget_label})"
        return (
            f"{where} the certificate is {bound.audited:{form}}, but its witness gives "
            f"{bound.attacked:{form}}."
        )

    def points(self, bounds: Sequence[Bound]) -> list[Point]:
        if not bounds:
            return [Point(budget=budget) for budget in self.budgets]
        higher_is_better = self.describe().higher_is_better
        return [
            Point(
                budget=budget,
                certified=bound.certified,
                certified_audited=None if bound.attacked is None else bound.audited,
                attacked=bound.attacked,
                attacked_interval=bound.interval,
                tightness=bound.tightness(higher_is_better),
                witness=bound.witness,
            )
            for budget, bound in zip(self.budgets or [None], bounds, strict=True)
        ]

    def headline(self, points: list[Point]) -> list[Figure]:
        """The figures that sum up the bracket, at the largest budget."""
        if not points:
            return []
        last, unit = points[-1], self.describe().unit
        interval = last.attacked_interval
        return [
            Figure(name=self.ranked_by, unit=unit, value=last.certified),
            Figure(name="Under its witness", unit=unit, value=last.attacked, interval=interval),
            Figure(name="Tightness", unit="ratio", value=last.tightness),
        ]

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        summary, higher_is_better = record.summary, self.describe().higher_is_better
        if [point.budget for point in summary.points if point.budget is not None] != self.budgets:
            raise ValueError("its budgets are not the board's")
        for point in summary.points:
            if point.certified is None or point.budget is None:
                continue
            if point.attacked is None:
                raise ValueError(f"its certificate has no witness at {point.budget:g}")
            low, high = point.attacked_interval or (point.attacked, point.attacked)
            room = 2 * (high - low) + ROUNDING  # more than any slack that the audit allows
            if point.certified > high + room if higher_is_better else point.certified < low - room:
                raise ValueError(f"its witness beats its certificate at {point.budget:g}")
        summary = summary.with_figures(self.headline(summary.points))
        return summary.model_copy(update={"curve": self._curve(summary.points)})

    def _curve(self, points: list[Point]) -> list[Point]:
        return [p.model_copy(update={"witness": None}) for p in points if p.budget is not None]


class ProcedureThreat(BoundThreat):
    """A threat model for methods that give no classifier: subclasses of what it `takes`."""

    @abstractmethod
    def assess(self, trial: Trial, data: Splits) -> Assessment: ...

    @final
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        seed_globals(trial.train.seed, trial.train.x)
        return self.concluded(self.assess(trial, data), {})
