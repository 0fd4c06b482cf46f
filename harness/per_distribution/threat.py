"""Fit, bound the worst accuracy at each budget, and hold the bound to its replayed witness."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from harness.cache import seed_from
from harness.data import Splits
from harness.intervals import clopper_pearson
from harness.method import Model
from harness.records import Basis, Figure, Interval, Point, Report, Summary, Verdict
from harness.threat import AuditLimits, Measurement, ThreatModel
from harness.trial import ContractError, Trial

WORST_CASE = "Certified worst case"
ROUNDING = 1e-9
REPEATED = 1000  # test examples that are predicted a second time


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
    slack: float = 0  # how far chance could take `attacked` below a sound `certified`

    @property
    def beaten(self) -> bool:
        return (self.certified or 0) > self.attacked + self.slack + ROUNDING

    @property
    def tightness(self) -> float | None:
        if self.certified is None:
            return None
        # At most 1: a sampled witness falls on either side of an exact bound.
        return self.certified / self.attacked if self.certified < self.attacked else 1.0


@dataclass(frozen=True)
class Assessment:
    basis: Basis | None
    bounds: list[Bound]  # by budget
    n_audited: int
    figures: list[Figure] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


class DistributionThreat(ThreatModel):
    """The certificate is the threat model's own, so that any classifier has one."""

    metric = "accuracy"
    higher_is_better = True
    ranked_by = WORST_CASE
    needs_a_fair_test_set = True

    @abstractmethod
    def assess(self, subject: Subject) -> Assessment: ...

    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        model, test = trial.fit(), data.test
        prediction = _predictions(trial, model)
        correct = prediction == test.y  # an abstention is an error
        found = self.assess(Subject(trial, model, data, correct))
        bounds = dict(zip(self.budgets, found.bounds, strict=True))
        refutations = [
            f"At {budget:g} ({self.describe().budget_label}) the certificate is "
            f"{bound.certified:.2%}, but its witness leaves {bound.attacked:.2%}."
            for budget, bound in bounds.items()
            if bound.beaten
        ]
        verdict = Verdict(
            status="refuted" if refutations else "ok",
            message=" ".join(refutations[-1:] or found.caveats),
            basis=found.basis,
            refits=len(bounds),
        )
        points = [_point(budget, bound) for budget, bound in bounds.items()]
        summary = Summary(
            n_audited=found.n_audited,
            figures=[_clean(correct), *found.figures, *_headline(points[-1])],
            points=points,
            curve=[point.model_copy(update={"witness": None}) for point in points],
            reports=found.reports,
            diagnostics=trial.diagnostics(model),
        )
        columns = {"index": test.index, "label": test.y, "prediction": prediction}
        columns |= {} if test.group is None else {"group": test.group}
        return Measurement(
            verdict, summary, pd.DataFrame({k: v.numpy() for k, v in columns.items()})
        )


def _predictions(trial: Trial, model: Model) -> Tensor:
    """Counts bound an error rate only if each answer depends on its own example alone.

    So the examples come in an order that says nothing of their labels or groups, and some come
    again among other neighbours.
    """
    generator = torch.Generator().manual_seed(seed_from("order", len(trial.test)))
    order = torch.randperm(len(trial.test), generator=generator)
    prediction = trial.predict(model, trial.test[order])[order.argsort()]
    # Batches of like predictions, which is as unlike the first ones as can be.
    again = order[:REPEATED][prediction[order[:REPEATED]].argsort(stable=True)]
    repeated = torch.cat([trial.predict(model, trial.test[rows]) for rows in again.chunk(8)])
    # Rounding varies with the batch, and may tip an example that lies on the boundary.
    if (changed := int((repeated != prediction[again]).sum())) > len(again) // 200:
        raise ContractError(
            f"not reproducible: predict() changed {changed} of {len(again)} answers when asked "
            "again in other batches. An answer must depend on its own example alone."
        )
    return prediction


def _point(budget: float, bound: Bound) -> Point:
    return Point(
        budget=budget,
        certified=bound.certified,
        certified_audited=bound.certified,
        attacked=bound.attacked,
        attacked_interval=bound.interval,
        tightness=bound.tightness,
        witness=bound.witness,
    )


def _clean(correct: Tensor) -> Figure:
    hits, count = int(correct.sum()), len(correct)
    interval = clopper_pearson(hits, count)
    return Figure(name="Clean accuracy", unit="share", value=hits / count, interval=interval)


def _headline(last: Point) -> list[Figure]:
    return [
        Figure(name=WORST_CASE, unit="share", value=last.certified),
        Figure(
            name="Under its witness",
            unit="share",
            value=last.attacked,
            interval=last.attacked_interval,
        ),
        Figure(name="Tightness", unit="ratio", value=last.tightness),
    ]
