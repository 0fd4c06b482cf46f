"""The contract between the runner and a threat model. The runner knows no more of any of them."""

import inspect
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, final

import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from harness.data import Splits
from harness.declared import Declared, Kind
from harness.errors import InputError
from harness.method import Method, Procedure
from harness.records import Record, Reference, Report, Summary, Threat, Unit, Verdict
from harness.store import Results
from harness.trial import Trial


class AuditLimits(Declared):
    examples: NonNegativeInt = 200
    refits: PositiveInt = 10_000  # replays of a witness, per job: its examples have equal shares
    queries: NonNegativeInt = 5000  # by an attack that sees only labels, per example

    def audited(self, available: int) -> int:
        return min(self.examples, self.refits, available)


@dataclass(frozen=True)
class Measurement:
    verdict: Verdict
    summary: Summary
    table: pd.DataFrame  # the raw output; for a classifier, a row per test example


class ThreatModel(Kind, family="threat model"):
    """What an adversary may change, and how a method's worst case is bracketed."""

    title: ClassVar[str]
    metric: ClassVar[str]
    unit: ClassVar[Unit] = "share"
    higher_is_better: ClassVar[bool]
    budget_label: ClassVar[str]
    log_budget: ClassVar[bool] = False
    ranked_by: ClassVar[str]  # the name of one of the summary's figures; empty for a report
    reading: ClassVar[str] = ""
    formula: ClassVar[str] = ""
    assumptions: ClassVar[tuple[str, ...]] = ()
    witness: ClassVar[type]  # what a method's own attack gives, if it may have one
    takes: ClassVar[type[Procedure] | None] = None  # its kind of method, if not classifiers
    # Settings chosen on the training data would change with it, and no certificate allows for that.
    changes_training_data: ClassVar[bool] = False
    needs_a_fair_test_set: ClassVar[bool] = False  # its bounds are about where examples come from
    needs_test_labels: ClassVar[bool] = True
    takes_regression: ClassVar[bool] = False
    gives_target_data: ClassVar[bool] = False  # to the methods that declare that they use it
    first_suite: ClassVar[str] = ""  # a quick bundled one, for a new method to extend
    # Fields that only `refreshed` reads: changing one reruns nothing.
    only_summarised: ClassVar[frozenset[str]] = frozenset()

    budgets: list[Any] = Field(min_length=1)

    @field_validator("budgets")
    @classmethod
    def _in_order(cls, budgets: list[float]) -> list[float]:
        if len(set(budgets)) < len(budgets):
            raise InputError("a budget is listed twice. Remove one, and write 1000, not 1,000.")
        return sorted(budgets)

    def arranged(self, data: Splits) -> Splits:
        """Before anything is learned from the data: the place to reserve some of it."""
        return data

    def check(self, data: Splits, has_features: bool) -> None:
        """Raise InputError if the threat makes no sense on this data."""

    def disclosed(self, data: Splits) -> Any:
        """What a method may know of the threat before it is fitted: `train.disclosed`."""
        return None

    def references(self, dataset: str) -> list[Reference]:
        """Published results on the data set of this title."""
        return []

    @abstractmethod
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        """Fit, certify, attack and audit: all the dear work of a job."""

    def refreshed(self, summary: Summary, table: pd.DataFrame) -> Summary:
        """A stored summary, brought up to date with the fields that are only summarised."""
        return summary

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        """A record's summary, with all that its table decides worked out again.

        Raises ValueError if the table contradicts the record.
        """
        return self.refreshed(record.summary, table)

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        """Tiny suites, without methods, for `harness check`. It takes the first that fits."""
        return []

    def brute_force(self, trial: Trial) -> str:
        """On a rehearsal: a counterexample to the method's own certificate, if there is one."""
        return ""

    @classmethod
    def starter(cls) -> str:
        """The template of a new method, if a plain classifier will not do."""
        path = Path(inspect.getfile(cls)).with_name("starter.py.jinja")
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def reports(self, results: Results) -> list[Report]:
        """What only the records of a whole suite can show."""
        return []

    def admits(self, method: type[Method]) -> bool:
        return issubclass(method, self.takes) if self.takes else not issubclass(method, Procedure)

    def identity(self) -> dict[str, Any]:
        return {k: v for k, v in self.config().items() if k not in self.only_summarised}

    def wording(self) -> dict[str, Any]:
        """In place of what the class says, where that depends on the fields."""
        return {}

    @final
    def describe(self) -> Threat:
        wording = self.wording()
        shown = (
            name for name in Threat.model_fields if name not in {"config", "statement", *wording}
        )
        said = {name: getattr(self, name) for name in shown}
        return Threat(**{"config": self.config(), "statement": self.summary()} | said | wording)


class Examiner(Protocol):
    """A fitted model, ready to be measured a few test examples at a time."""

    def examine(self, positions: range) -> pd.DataFrame:
        """A row for each, indexed by position. It must not depend on what else was examined."""

    def conclude(self, examined: pd.DataFrame) -> Measurement:
        """From the rows of all test examples."""


class ShardedThreat(ThreatModel):
    """One whose jobs can be cut up by test example, and spread over workers."""

    @abstractmethod
    def examiner(self, trial: Trial, data: Splits, limits: AuditLimits) -> Examiner: ...

    @final
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        examiner = self.examiner(trial, data, limits)
        return examiner.conclude(examiner.examine(range(len(data.test))))


def on_blobs(threat: dict[str, Any], **sizes: Any) -> list[dict[str, Any]]:
    """Rehearsals on points in a plane, and on small images."""
    datasets = ({"kind": "blobs", **sizes}, {"kind": "blobs", "shape": [1, 8, 8], **sizes})
    audit = {"examples": 4, "queries": 200}
    return [{"dataset": dataset, "threat_model": threat, "audit": audit} for dataset in datasets]
