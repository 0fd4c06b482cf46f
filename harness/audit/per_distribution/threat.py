"""Fit a classifier, and have the threat model bound its worst case at each budget."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, final

import pandas as pd
import torch
from torch import Tensor

from harness.audit.assessment import Assessment, Bound
from harness.audit.bound_threat import BoundThreat
from harness.audit.per_distribution.predictions import (
    ON_TARGET,
    accuracy,
    example_table,
    predictions,
)
from harness.contracts.method import Model
from harness.contracts.threat import AuditLimits, Measurement, blob_suites
from harness.contracts.trial import Trial
from harness.data import Splits
from harness.results.records import Figure, Record, Summary


@dataclass(frozen=True)
class Subject:
    """A fitted model with its data and its right answers. No method ever sees this."""

    trial: Trial
    model: Model
    data: Splits
    correct: Tensor


class DistributionThreat(BoundThreat):
    """A threat model that certifies any classifier itself, over a set of distributions."""

    metric = "accuracy"
    higher_is_better = True
    needs_a_fair_test_set = True

    @abstractmethod
    def assess(self, subject: Subject) -> Assessment: ...

    def counted(self, data: Splits, correct: Tensor, alpha: float) -> Assessment | None:
        """What `assess` gives, if that depends only on which test examples were right."""
        return None

    def observed(self, data: Splits, correct: Tensor) -> Figure:
        """The accuracy on the test set, with no adversary."""
        return accuracy(ON_TARGET if data.shifted else "Clean accuracy", correct)

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        return blob_suites({"kind": cls.kind})

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        summary = record.summary
        if data.labelled and not data.regression:
            correct = torch.tensor((table["prediction"] == table["label"]).to_numpy())
            summary = summary.with_figures([self.observed(data, correct)])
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
        observed = [] if data.regression else [self.observed(data, correct)]
        table = example_table(data.test, prediction, data.labelled)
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
    """Keeps a smaller budget's witness if it is the stronger: the sets grow with the budget."""
    if earlier.certified is not None or later.certified is not None:
        return later
    gain = (earlier.attacked or 0) - (later.attacked or 0)
    return earlier if (gain < 0 if higher_is_better else gain > 0) else later
