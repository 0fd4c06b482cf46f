"""Fit a classifier, and have the threat model bound its worst case at each budget."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, final

import pandas as pd
import torch
from torch import Tensor

from harness.audit.assessment import Assessment, Bound
from harness.audit.bound_threat import BoundThreat
from harness.audit.per_distribution.predictions import (
    accuracy,
    example_table,
    predictions,
)
from harness.contracts.method import Model
from harness.contracts.threat import AuditLimits, Measurement, blob_suites
from harness.contracts.trial import Trial
from harness.data import Splits
from harness.results import utility
from harness.results.records import Figure, Record, Summary, Utility
from harness.results.utility import CLEAN, ON_SOURCE, ON_TARGET
from harness.utils.intervals import Floats

MOST_TRAINING = 2000  # training examples that are predicted
CONSTANT = "Not audited: the model is constant, so no attack could have changed its answer."
ONE_CLASS = "It gives every test example the same class."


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
    # If it is about groups or domains, a model may fairly give up accuracy on the commonest class.
    over_groups: ClassVar[bool] = False

    @abstractmethod
    def assess(self, subject: Subject) -> Assessment: ...

    def counted(self, data: Splits, correct: Tensor, alpha: float) -> Assessment | None:
        """What `assess` gives, if that depends only on which test examples were right."""
        return None

    def observed(self, data: Splits, correct: Tensor) -> Figure:
        """The accuracy on the test set, with no adversary."""
        return accuracy(ON_TARGET if data.shifted else CLEAN, correct)

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        return blob_suites({"kind": cls.kind})

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        summary, measured = record.summary, record.summary.utility
        if data.labelled and not data.regression:
            correct = torch.tensor((table["prediction"] == table["label"]).to_numpy())
            summary = summary.with_figures([self.observed(data, correct)])
            if "test_labels" in record.uses and not data.target:  # it chose on these very examples
                alpha /= record.params["search"]["trials"]
            if found := self.counted(data, correct, alpha):
                counted = {"points": self.points(found.bounds), "reports": found.reports}
                summary = summary.model_copy(update=counted).with_figures(found.figures)
                measured = found.utility
        if record.format_version > 1:  # an older record's is counted when it is opened
            recounted = self._utility(data, table, summary.figures, measured)
            summary = summary.model_copy(update={"utility": recounted})
        return super().recounted(record.model_copy(update={"summary": summary}), table, data, alpha)

    @final
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        model = trial.first_fit()
        prediction = predictions(trial, model, trial.test)
        correct = prediction == data.test.y  # an abstention is an error
        found = self.assess(Subject(trial, model, data, correct))
        observed = [] if data.regression else [self.observed(data, correct)]
        table, measured = example_table(data.test, prediction, data.labelled), found.utility
        if data.regression:
            table = table[["index"]]
            if (score := _scores(trial, model, trial.test)) is not None:
                table = table.assign(score=score)
                measured = [*_on_source(trial, model, data), *measured]
        constant = found.basis and not data.regression and _constant(trial, model, prediction)
        one_class = not data.regression and not constant and len(prediction.unique()) == 1
        found = replace(
            found,
            bounds=list(
                accumulate(found.bounds, partial(_worse, self.describe().higher_is_better))
            ),
            figures=[*observed, *found.figures],
            caveats=[ONE_CLASS, *found.caveats] if one_class else found.caveats,
            table=table,
            utility=self._utility(data, table, found.figures, measured),
            unaudited=CONSTANT if constant else found.unaudited,
        )
        return self.concluded(found, trial.diagnostics(model))

    def _utility(
        self, data: Splits, table: pd.DataFrame, figures: list[Figure], measured: list[Utility]
    ) -> list[Utility]:
        """Counts what the stored examples show, and adds what else was measured.

        Held-out source examples come first: failing on a new domain is a result, not a trick.
        """
        if "score" in table:
            name = "Target R²" if data.shifted else "R²"
            own = utility.explained_variance(table["score"].to_numpy(), data.test.y.numpy(), name)
            return [*(other for other in measured if other.name != name), own]
        counted = []
        for figure in figures:
            if figure.name == ON_SOURCE and data.reserved:
                commonest = int(data.reserved.y.bincount().max()) / len(data.reserved)
                counted.append(Utility(**figure.model_dump(), trivial=commonest))
        if "label" in table:
            counted.append(utility.accuracy(table, ON_TARGET if data.shifted else CLEAN))
            counted += [utility.balanced_accuracy(table)] if self.over_groups else []
        names = {each.name for each in counted}
        return [*counted, *(other for other in measured if other.name not in names)]


def _constant(trial: Trial, model: Model, prediction: Tensor) -> bool:
    """The audit's control: some test or training input must get another answer."""
    if len(prediction.unique()) > 1:
        return False
    x = trial.train.x[:: len(trial.train.x) // MOST_TRAINING + 1]
    if len(x) and (trial.predict(model, x) != prediction[0]).any():
        return False
    # A linear boundary may lie beyond all the data, where an adversary can still reach it.
    affine = trial.affine(model)
    return affine is None or bool((affine[0] == affine[0][0]).all())


def _scores(trial: Trial, model: Model, x: Tensor) -> Floats | None:
    """A regression model's predictions."""
    logits = trial.all_scores(model, x)
    return None if logits is None else (logits[:, 1] - logits[:, 0]).cpu().numpy()


def _on_source(trial: Trial, model: Model, data: Splits) -> list[Utility]:
    """A regression model's R² on training examples, if the test set is of another domain."""
    rows = slice(None, None, len(trial.train.x) // MOST_TRAINING + 1)
    x, y = trial.train.x[rows], trial.train.y[rows].double().cpu().numpy()
    score = _scores(trial, model, x) if data.shifted and len(x) else None
    return [] if score is None else [utility.explained_variance(score, y, "Source R²")]


def _worse(higher_is_better: bool, earlier: Bound, later: Bound) -> Bound:
    """Keeps a smaller budget's witness if it is the stronger: the sets grow with the budget."""
    if earlier.certified is not None or later.certified is not None:
        return later
    gain = (earlier.attacked or 0) - (later.attacked or 0)
    return earlier if (gain < 0 if higher_is_better else gain > 0) else later
