"""The contract between the runner and a threat model. The runner knows no more of any of them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from harness.data import Split, Splits
from harness.declared import Declared, Kind
from harness.errors import InputError
from harness.records import Reference, Summary, Threat, Verdict
from harness.trial import Trial


def _in_order(budgets: list[float]) -> list[float]:
    if len(set(budgets)) < len(budgets):
        raise InputError("a budget is listed twice. Remove one, and write 1000, not 1,000.")
    return sorted(budgets)


Ascending = AfterValidator(_in_order)


class AuditLimits(Declared):
    examples: NonNegativeInt = 200
    refits: PositiveInt = 5000  # replays of a witness, per job
    queries: NonNegativeInt = 5000  # by an attack that sees only labels, per example


@dataclass(frozen=True)
class Measurement:
    verdict: Verdict
    table: pd.DataFrame  # the raw output, from which every number shown is derived


class ThreatModel(Kind, family="threat model"):
    """What an adversary may change, and how a method's worst case is bracketed."""

    title: ClassVar[str]
    metric: ClassVar[str]
    higher_is_better: ClassVar[bool]
    budget_label: ClassVar[str]
    ranked_by: ClassVar[str]  # the name of one of the summary's figures
    witness: ClassVar[type]  # what a method's own attack gives
    # Fields that only `summarise` reads: changing one reruns nothing.
    only_summarised: ClassVar[frozenset[str]] = frozenset()

    budgets: Annotated[list[Any], Field(min_length=1), Ascending]

    def check(self, data: Splits, has_features: bool) -> None:
        """Raise InputError if the threat makes no sense on this data."""

    def references(self, dataset: str) -> list[Reference]:
        """Published results on the data set of this title."""
        return []

    @abstractmethod
    def measure(self, trial: Trial, test: Split, limits: AuditLimits) -> Measurement:
        """Fit, certify, attack and audit: all the dear work of a job."""

    @abstractmethod
    def summarise(self, table: pd.DataFrame) -> Summary:
        """The numbers of a row, from what was measured."""

    def identity(self) -> dict[str, Any]:
        return {k: v for k, v in self.config().items() if k not in self.only_summarised}

    def describe(self) -> Threat:
        return Threat(
            config=self.config(),
            title=self.title,
            statement=self.summary(),
            metric=self.metric,
            higher_is_better=self.higher_is_better,
            budget_label=self.budget_label,
            budgets=self.budgets,
            ranked_by=self.ranked_by,
        )
