"""The interface of a threat model, which is all that the runner knows about one."""

import inspect
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, final

import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from harness.contracts.kinds import Declared, Kind
from harness.contracts.method import Method, Procedure
from harness.contracts.splits import Splits
from harness.contracts.trial import Trial
from harness.errors import InputError
from harness.results.records import Record, Reference, Report, Role, Summary, Threat, Unit, Verdict
from harness.results.store import Results


class AuditLimits(Declared):
    """How much work the audit spends on attacking certificates that are radii."""

    examples: NonNegativeInt = 200
    """How many test examples are attacked, up to `refits`; 0 attacks none."""
    refits: PositiveInt = 10_000
    """Reruns of the method that each attack gets in a job, shared equally by the examples."""
    queries: NonNegativeInt = 5000
    """Model queries per example for the attack that sees only labels; 0 turns it off."""
    seed: NonNegativeInt = 1
    """Picks the attacked examples, which are the same for every method and seed."""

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
    # Then a certificate must allow for whatever is chosen on the training data, such as settings.
    changes_training_data: ClassVar[bool] = False
    changes_training_inputs: ClassVar[bool] = True  # if it changes the data: more than its labels
    # Feature steps that learn from the data are then part of every fit, and no certificate holds.
    replays_features: ClassVar[bool] = False
    needs_a_fair_test_set: ClassVar[bool] = False  # its bounds need a random test sample
    needs_test_labels: ClassVar[bool] = True
    takes_attacks: ClassVar[bool] = False  # a suite may add some; not if its own is always exact
    takes_regression: ClassVar[bool] = False
    gives_target_data: ClassVar[bool] = False  # only to methods that declare it in `uses`
    first_suite: ClassVar[str] = ""  # a quick bundled suite, for a new method to extend
    # Fields that only `refreshed` reads: changing one reruns nothing.
    only_summarised: ClassVar[frozenset[str]] = frozenset()

    # Threat models whose certificates hold under this one too, because its set lies within theirs.
    accepts_certificates_of: ClassVar[tuple[type["ThreatModel"], ...]] = ()

    budgets: list[Any] = Field(min_length=1)
    """The sizes of attack at which results are reported, in the threat model's own unit."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A plugin may define or call this hook by its released name.
        if hook := vars(cls).get("check_suites") or vars(cls).get("rehearsals"):
            for name in ("check_suites", "rehearsals"):
                setattr(cls, name, hook)

    @field_validator("budgets")
    @classmethod
    def _in_order(cls, budgets: list[float]) -> list[float]:
        if len(set(budgets)) < len(budgets):
            raise InputError("a budget is listed twice. Remove one, and write 1000, not 1,000.")
        return sorted(budgets)

    def arranged(self, data: Splits) -> Splits:
        """Rearranges the data before any learning, for example to reserve some of it."""
        return data

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        """The keys with which `harness report` runs it. An InputError says why it does not."""
        if cls.takes or not cls.ranked_by:
            raise InputError("it is not about the answers of a classifier.")
        return {}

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
        """Fit, certify, attack and audit: all the expensive work of a job."""

    def refreshed(self, summary: Summary, table: pd.DataFrame) -> Summary:
        """Updates a stored summary after a change to the fields in `only_summarised`."""
        return summary

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        """Recomputes a record's summary from its table.

        Raises ValueError if the table contradicts the record.
        """
        return self.refreshed(record.summary, table)

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        """Small suites, without methods, for `harness check`. The smallest comes first."""
        return []

    rehearsals: ClassVar[Any] = check_suites  # its released name

    def brute_force(self, trial: Trial) -> str:
        """Searches a check suite for a counterexample to the certificate, and describes any."""
        return ""

    @classmethod
    def starter(cls) -> str:
        """The template of a new method, if a plain classifier will not do."""
        path = Path(inspect.getfile(cls)).with_name("starter.py.jinja")
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def reports(self, results: Results) -> list[Report]:
        """Builds the reports that need the records of a whole suite."""
        return []

    def admits(self, method: type[Method]) -> bool:
        return issubclass(method, self.takes) if self.takes else not issubclass(method, Procedure)

    def role_of(self, method: Method) -> Role:
        """The role that the method declares under this threat model, ignoring its bases."""
        claims = method.declaration.claims
        roles = {claims.get(each.kind) for each in (type(self), *self.accepts_certificates_of)}
        return "certifies" if "certifies" in roles else claims.get(self.kind, "baseline")

    def identity(self) -> dict[str, Any]:
        return {k: v for k, v in self.config().items() if k not in self.only_summarised}

    def wording(self) -> dict[str, Any]:
        """Overrides for the board's text, where that depends on the fields."""
        return {}

    @final
    def describe(self) -> Threat:
        wording = self.wording()
        shown = (
            name for name in Threat.model_fields if name not in {"config", "statement", *wording}
        )
        said = {name: getattr(self, name) for name in shown}
        return Threat(**{"config": self.config(), "statement": self.summary()} | said | wording)


def blob_suites(threat: dict[str, Any], **sizes: Any) -> list[dict[str, Any]]:
    """Tiny suites for `harness check`: on points in a plane, and on small images."""
    datasets = ({"kind": "blobs", **sizes}, {"kind": "blobs", **sizes, "shape": [1, 8, 8]})
    audit = {"examples": 4, "queries": 200}
    return [{"dataset": dataset, "threat_model": threat, "audit": audit} for dataset in datasets]
