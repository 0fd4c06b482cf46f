"""Fit a classifier, and have the threat model bound its worst case at each budget."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor

from harness.audit.bound_threat import BoundChecks, BoundThreat
from harness.audit.per_distribution.coverage import Match, coverage
from harness.audit.per_distribution.domains import domain_reports
from harness.audit.per_distribution.predictions import accuracy, example_table, predictions
from harness.audit.uses import fitted_elsewhere
from harness.contracts.assessment import Assessment, Bound, merge_figures
from harness.contracts.checks import Result
from harness.contracts.evaluation import Evaluation
from harness.contracts.method import Model
from harness.contracts.splits import Splits
from harness.contracts.threat import blob_suites
from harness.contracts.trial import Trial
from harness.results import utility
from harness.results.records import Figure, Report, Utility
from harness.results.row import Row
from harness.results.utility import CLEAN, ON_SOURCE, ON_TARGET
from harness.utils.hardware import fitting
from harness.utils.intervals import Floats

MOST_TRAINING = 2000  # training examples that are predicted
CONSTANT = "Not audited: the model is constant, so no attack could have changed its answer."
SAW_SOURCE = (
    "No certificate: it may have been fitted on the source examples behind the bound. If it was "
    "not, set the data set's 'unseen: true'."
)
ONE_CLASS = "It gives every test example the same class."


@dataclass(frozen=True)
class Subject:
    """A fitted model with its data and its right answers. No method ever sees this."""

    trial: Trial
    model: Model
    data: Splits
    correct: Tensor

    def predict(self, x: Tensor) -> Tensor:
        """Predicts on held-out examples, and checks that no answer depends on another."""
        return predictions(self.trial, self.model, x)

    @cached_property
    def correct_on_source(self) -> Tensor:
        """Its right answers on the reserved examples."""
        held = self.data.reserved
        assert held is not None
        return self.predict(self.trial.given(held.x)) == held.y

    @staticmethod
    def source_accuracy(correct: Tensor) -> Figure:
        """On the reserved examples. Among an assessment's figures, it is the row's utility."""
        return accuracy(ON_SOURCE, correct)


class DistributionEvaluation(Evaluation["DistributionThreat"]):
    """One shard, as the test that answers are independent needs all the examples."""

    @cached_property
    def model(self) -> Model:
        return self.trial.first_fit()

    @fitting()
    def run(self, shard: range) -> pd.DataFrame:
        prediction = predictions(self.trial, self.model, self.trial.test)
        return example_table(self.data.test, prediction, self.data.labelled)

    @fitting()  # critics train too
    def join(self, rows: pd.DataFrame) -> Assessment:
        trial, model, data = self.trial, self.model, self.data
        prediction = torch.tensor(rows["prediction"].to_numpy())
        # An abstention is an error.
        found = self._assess(Subject(trial, model, data, prediction == data.test.y))
        worse = partial(_worse, self.threat.describe().higher_is_better)
        found = replace(found, bounds=list(accumulate(found.bounds, worse)), table=rows)
        if not data.regression:
            if found.basis and _constant(trial, model, prediction):
                return replace(found, unaudited=CONSTANT)
            one_class = [ONE_CLASS] if len(prediction.unique()) == 1 else []
            return replace(found, caveats=[*one_class, *found.caveats])
        if (score := _scores(trial, model, trial.test)) is None:
            return replace(found, table=rows[["index"]])
        measured = [*_on_source(trial, model, data), *found.utility]
        return replace(found, table=rows[["index"]].assign(score=score), utility=measured)

    def _assess(self, subject: Subject) -> Assessment:
        found, data = self.threat.assess(subject), self.data
        if not data.reserved:
            return found
        # A conditional bound states its own terms.
        if (
            found.basis == "probabilistic"
            and fitted_elsewhere(self.trial.method)
            and not data.unseen
        ):
            bounds = [replace(bound, certified=None, on_sample=None) for bound in found.bounds]
            return replace(
                found, basis=None, bounds=bounds, caveats=[SAW_SOURCE], reports=[], terms=[]
            )
        match = self.threat.match(subject) if data.shifted and data.labelled else None
        return (
            replace(found, coverage=coverage(match, data, self.threat.describe()))
            if match
            else found
        )


class DistributionChecks(BoundChecks["DistributionThreat"]):
    def recount(self, stated: Result, data: Splits, alpha: float) -> tuple[Assessment, bool]:
        found, _ = super().recount(stated, data, alpha)
        if not data.labelled or data.regression:
            return found, False
        if "test_labels" in stated.record.uses and not data.target:  # it chose on these examples
            alpha /= stated.record.params["search"]["trials"]
        if not (counted := self.threat.count(data, _correct(stated.table), alpha)):
            return found, False
        figures = merge_figures(found.figures, counted.figures)
        changes: dict[str, Any] = {"reports": counted.reports, "utility": counted.utility}
        return replace(found, bounds=counted.bounds, figures=figures, **changes), True


class DistributionThreat(BoundThreat):
    """A threat model that certifies any classifier itself, over a set of distributions."""

    evaluation: ClassVar = DistributionEvaluation
    checks: ClassVar = DistributionChecks

    metric = "accuracy"
    higher_is_better = True
    needs_a_fair_test_set = True

    @abstractmethod
    def assess(self, subject: Subject) -> Assessment: ...

    def match(self, subject: Subject) -> Match | None:
        """How a real target measures against the set, if source examples were reserved."""
        return None

    def arrange(self, data: Splits) -> Splits:
        return data.with_independent_test()

    def count(self, data: Splits, correct: Tensor, alpha: float) -> Assessment | None:
        """What `assess` gives, if that depends only on which test examples were right."""
        return None

    def observe(self, data: Splits, correct: Tensor) -> Figure:
        """The accuracy on the test set, with no adversary."""
        name = ON_TARGET if data.shifted else CLEAN
        unknown = Figure(name=name, unit="share", value=None)
        return accuracy(name, correct, data.test.unit) if data.labelled else unknown

    def tally(self, found: Assessment, data: Splits) -> Assessment:
        assert found.table is not None
        observed = [] if data.regression else [self.observe(data, _correct(found.table))]
        figures = merge_figures(observed, found.figures, observed)
        measured = self._utility(data, found.table, found.figures, found.utility)
        return super().tally(replace(found, figures=figures, utility=measured), data)

    def reports(self, sections: list[list[Row]]) -> list[Report]:
        return domain_reports(sections) if self.traits.gives_target_data else []

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        return blob_suites({"kind": cls.kind})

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
            counted += [utility.balanced_accuracy(table)] if self.traits.over_groups else []
        names = {each.name for each in counted}
        return [*counted, *(other for other in measured if other.name not in names)]


def _correct(table: pd.DataFrame) -> Tensor:
    """Without labels, none is known to be."""
    return torch.tensor((table["prediction"] == table.get("label")).to_numpy())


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
