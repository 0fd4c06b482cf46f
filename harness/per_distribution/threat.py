"""Fit a classifier, and have the threat model bound its worst case at each budget."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, final

import pandas as pd
import torch
from torch import Tensor

from harness.assessment import AssessedThreat, Assessment, Bound
from harness.data import Splits
from harness.method import Model
from harness.per_distribution.predictions import example_table, observed_accuracy, predictions
from harness.records import Record, Summary
from harness.threat import AuditLimits, Measurement, on_blobs
from harness.trial import Trial


@dataclass(frozen=True)
class Subject:
    """A fitted model, and what it got right. Only the threat model holds this."""

    trial: Trial
    model: Model
    data: Splits
    correct: Tensor


class DistributionThreat(AssessedThreat):
    """The certificate is the threat model's own, so that any classifier has one."""

    metric = "accuracy"
    higher_is_better = True
    needs_a_fair_test_set = True

    @abstractmethod
    def assess(self, subject: Subject) -> Assessment: ...

    def counted(self, data: Splits, correct: Tensor, alpha: float) -> Assessment | None:
        """The same, where it takes no more than which test examples were right."""
        return None

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        return on_blobs({"kind": cls.kind})

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        summary = record.summary
        if not data.regression:
            correct = torch.tensor((table["prediction"] == table["label"]).to_numpy())
            summary = summary.with_figures([observed_accuracy(data, correct)])
            if "test_labels" in record.uses and not data.target:  # it chose on these very examples
                alpha /= record.params["search"]["trials"]
            if found := self.counted(data, correct, alpha):
                counted = {"points": self.points(found.bounds), "reports": found.reports}
                summary = summary.model_copy(update=counted)
        return super().recounted(record.model_copy(update={"summary": summary}), table, data, alpha)

    @final
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        model = trial.fit()
        prediction = predictions(trial, model, trial.test)
        correct = prediction == data.test.y  # an abstention is an error
        found = self.assess(Subject(trial, model, data, correct))
        observed = [] if data.regression else [observed_accuracy(data, correct)]
        table = example_table(data.test, prediction)
        found = replace(
            found,
            bounds=list(
                accumulate(found.bounds, partial(_worse, self.describe().higher_is_better))
            ),
            figures=[*observed, *found.figures],
            table=table[["index"]] if data.regression else table,
        )
        return self.concluded(found, trial.diagnostics(model))


def _worse(higher_is_better: bool, earlier: Bound, later: Bound) -> Bound:
    """The sets grow with the budget, so a search that found less keeps the witness that it had."""
    weaker = (
        later.attacked > earlier.attacked if higher_is_better else later.attacked < earlier.attacked
    )
    return earlier if weaker and earlier.certified is None and later.certified is None else later
