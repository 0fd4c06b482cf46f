"""Threat models whose certificate is one bound per budget, on a whole model."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, TypeVar

import pandas as pd

from harness.audit.differences import differences
from harness.contracts.assessment import ROUNDING, Assessment, Bound, merge_figures
from harness.contracts.checks import Checks, Likeness, Result, Stage
from harness.contracts.evaluation import Evaluation
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import Trial
from harness.errors import InputError
from harness.results.records import Figure
from harness.utils.hardware import fitting

T = TypeVar("T", bound=ThreatModel)

SAME_HARDWARE = 1e-3
OTHER_HARDWARE = 0.03, 0.1  # tolerance: absolute up to 1, and relative above


class BoundChecks(Checks[T]):
    def why_untested(self, result: Result) -> str:
        bounds = [point.certified for point in result.record.summary.points]
        return "It gave no bound." if bounds and all(bound is None for bound in bounds) else ""

    def recount(self, stated: Result, data: Splits, alpha: float) -> tuple[Assessment, bool]:
        record, higher_is_better = stated.record, self.threat.describe().higher_is_better
        points = [point for point in record.summary.points if point.budget is not None]
        if [point.budget for point in points] != self.threat.budgets:
            raise ValueError("its budgets are not the board's")
        for point in points:
            if point.certified is None:
                continue
            if point.attacked is None:
                raise ValueError(f"its certificate has no witness at {point.budget:g}")
            low, high = point.attacked_interval or (point.attacked, point.attacked)
            room = 2 * (high - low) + ROUNDING  # more than any slack that the audit allows
            if point.certified > high + room if higher_is_better else point.certified < low - room:
                raise ValueError(f"its witness beats its certificate at {point.budget:g}")
        found = Assessment.stated_by(*stated)
        if record.verdict.status == "ok" and found.basis != "conditional":  # which allows none
            found = replace(found, bounds=[b.excuse(higher_is_better) for b in found.bounds])
        return found, False

    def compare(
        self, stated: Result, again: Result, like: Likeness, alpha: float
    ) -> Iterator[tuple[Stage, str]]:
        def tolerance(value: float) -> float:
            if like.identical:
                return SAME_HARDWARE * max(abs(value), 1)
            return OTHER_HARDWARE[0] if abs(value) <= 1 else OTHER_HARDWARE[1] * abs(value)

        # Reports are compared only on the same hardware: one example can change their counts.
        summaries = stated.record.summary, again.record.summary
        for difference in differences(*summaries, tolerance, reports=like.identical)[:3]:
            yield Stage.RECOMPUTATION, f"{difference} when run again"


class BoundThreat(ThreatModel):
    """Without budgets, it may give one bound."""

    ranked_by = "Certified worst case"

    def explain(self, found: Assessment, position: int) -> str:
        words, bound = self.describe(), found.bounds[position]
        form = ".2%" if words.unit == "share" else ".6g"
        where = f"At {self.budgets[position]:g} ({words.budget_label})" if self.budgets else "Here"
        return (
            f"{where} the certificate is {bound.audited:{form}}, but its witness gives "
            f"{bound.attacked:{form}}."
        )

    def ranking_bounds(self, found: Assessment) -> list[Bound]:
        return [bound.as_reported(self.describe().higher_is_better) for bound in found.bounds[-1:]]

    def tally(self, found: Assessment, data: Splits) -> Assessment:
        bounds = found.bounds or [Bound(None, None, None, {})] * len(self.budgets)
        credits = Counter(bound.witness["attack"] for bound in bounds if "attack" in bound.witness)
        figures = merge_figures(found.figures, self.headline(bounds[-1]) if bounds else [])
        return replace(found, bounds=bounds, figures=figures, attacks=credits or found.attacks)

    def headline(self, last: Bound) -> list[Figure]:
        """The figures that sum up the bracket, from the bound at the largest budget."""
        words = self.describe()
        unit, last = words.unit, last.as_reported(words.higher_is_better)
        return [
            Figure(name=words.ranked_by, unit=unit, value=last.certified),
            Figure(
                name="Under its witness", unit=unit, value=last.attacked, interval=last.interval
            ),
            Figure(name="Tightness", unit="ratio", value=last.tightness(words.higher_is_better)),
        ]


class ProcedureEvaluation(Evaluation["ProcedureThreat"]):
    """A procedure answers no test example, so all its work is in the last step."""

    def run(self, shard: range) -> pd.DataFrame:
        return pd.DataFrame(index=shard)

    def join(self, rows: pd.DataFrame) -> Assessment:
        self.trial.reseed()
        with fitting():
            return self.threat.assess(self.trial, self.data)


class ProcedureThreat(BoundThreat):
    """A threat model for methods that give no classifier: subclasses of what it `takes`."""

    evaluation: ClassVar = ProcedureEvaluation
    checks: ClassVar = BoundChecks

    @abstractmethod
    def assess(self, trial: Trial, data: Splits) -> Assessment: ...

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, object]:
        raise InputError("it is not about the answers of a classifier.")
