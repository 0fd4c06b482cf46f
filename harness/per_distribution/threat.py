"""Fit, bound the worst case at each budget, and hold the bound to its replayed witness."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from harness.data import Splits
from harness.method import Model
from harness.per_distribution.predictions import example_table, observed_accuracy, predictions
from harness.records import Basis, Figure, Interval, Point, Record, Report, Summary, Threat, Verdict
from harness.threat import AuditLimits, Measurement, ThreatModel
from harness.trial import Trial

WORST_CASE = "Certified worst case"
ROUNDING = 1e-9


@dataclass(frozen=True)
class Subject:
    """A fitted model, and what it got right. Only the threat model holds this."""

    trial: Trial
    model: Model
    data: Splits
    correct: Tensor


@dataclass(frozen=True)
class Bound:
    """The two ends at one budget."""

    certified: float | None
    attacked: float
    interval: Interval  # 95%, about `attacked`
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
        return ends and (ends[0] / ends[1] if ends[0] < ends[1] else 1.0)


@dataclass(frozen=True)
class Assessment:
    basis: Basis | None
    bounds: list[Bound]  # by budget; none if the threat does not reach this model
    n_audited: int
    figures: list[Figure] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    refutations: list[str] = field(default_factory=list)  # other than a bound's crossed ends


class DistributionThreat(ThreatModel):
    """The certificate is the threat model's own, so that any classifier has one."""

    metric = "accuracy"
    higher_is_better = True
    ranked_by = WORST_CASE
    needs_a_fair_test_set = True

    @abstractmethod
    def assess(self, subject: Subject) -> Assessment: ...

    def counted(self, data: Splits, correct: Tensor, alpha: float) -> Assessment | None:
        """The same, where it takes no more than which test examples were right."""
        return None

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        summary, threat = record.summary, self.describe()
        if [point.budget for point in summary.points] != self.budgets:
            raise ValueError("its budgets are not the board's")
        if not data.regression:
            correct = torch.tensor((table["prediction"] == table["label"]).to_numpy())
            summary = summary.with_figures([observed_accuracy(data, correct)])
            if "test_labels" in record.uses and not data.target:  # it chose on these very examples
                alpha /= record.params["search"]["trials"]
            if found := self.counted(data, correct, alpha):
                bounds = zip(self.budgets, found.bounds, strict=True)
                points = [_point(budget, bound, threat) for budget, bound in bounds]
                summary = summary.model_copy(update={"points": points, "reports": found.reports})
        for point in summary.points:
            if point.certified is not None:
                low, high = point.attacked_interval or (math.nan, math.nan)
                room = 2 * (high - low) + ROUNDING  # more than any slack that the audit allows
                if not (
                    point.certified <= high + room
                    if threat.higher_is_better
                    else point.certified >= low - room
                ):
                    raise ValueError(f"its witness beats its certificate at {point.budget:g}")
        summary = summary.with_figures(_headline(summary.points[-1], threat))
        return summary.model_copy(update={"curve": summary.points})

    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        model, threat = trial.fit(), self.describe()
        prediction = predictions(trial, model, trial.test)
        correct = prediction == data.test.y  # an abstention is an error
        found = self.assess(Subject(trial, model, data, correct))
        worst = accumulate(found.bounds, partial(_worse, threat.higher_is_better))
        bounds = dict(zip(self.budgets, worst, strict=True)) if found.bounds else {}
        form = ".2%" if threat.unit == "share" else ".4g"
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
        points = [_point(budget, bounds.get(budget), threat) for budget in self.budgets]
        observed = [] if data.regression else [observed_accuracy(data, correct)]
        summary = Summary(
            n_audited=found.n_audited,
            figures=[*observed, *found.figures, *_headline(points[-1], threat)],
            points=points,
            curve=[point.model_copy(update={"witness": None}) for point in points],
            reports=found.reports,
            diagnostics=trial.diagnostics(model),
        )
        table = example_table(data.test, prediction)
        return Measurement(verdict, summary, table[["index"]] if data.regression else table)


def _worse(higher_is_better: bool, earlier: Bound, later: Bound) -> Bound:
    """The sets grow with the budget, so a search that found less keeps the witness that it had."""
    weaker = (
        later.attacked > earlier.attacked if higher_is_better else later.attacked < earlier.attacked
    )
    return earlier if weaker and earlier.certified is None and later.certified is None else later


def _point(budget: float, bound: Bound | None, threat: Threat) -> Point:
    if bound is None:
        return Point(budget=budget)
    return Point(
        budget=budget,
        certified=bound.certified,
        certified_audited=bound.audited,
        attacked=bound.attacked,
        attacked_interval=bound.interval,
        tightness=bound.tightness(threat.higher_is_better),
        witness=bound.witness,
    )


def _headline(last: Point, threat: Threat) -> list[Figure]:
    return [
        Figure(name=WORST_CASE, unit=threat.unit, value=last.certified),
        Figure(
            name="Under its witness",
            unit=threat.unit,
            value=last.attacked,
            interval=last.attacked_interval,
        ),
        Figure(name="Tightness", unit="ratio", value=last.tightness),
    ]
