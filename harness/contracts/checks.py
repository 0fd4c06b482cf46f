"""The part of `harness check` and `harness verify` that depends on the form of a certificate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from random import Random
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import pandas as pd

from harness.contracts.assessment import Assessment
from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import Model
from harness.contracts.splits import Splits
from harness.contracts.trial import ContractError, Trial
from harness.results.records import Record

T = TypeVar("T")
Keys = dict[str, Any]  # of a suite, or of one of its entries


class Problem(Protocol):
    """A method on one suite. As text, it names the data and the settings."""

    @property
    def threat(self) -> Any: ...

    @property
    def data(self) -> Splits: ...

    @property
    def limits(self) -> AuditLimits: ...

    @property
    def certifies(self) -> bool: ...

    def trial(self) -> Trial: ...


class ProblemSet(Protocol):
    @property
    def suites(self) -> Sequence[Problem]: ...

    @property
    def certifies(self) -> bool: ...

    def easier(self) -> Iterator[Problem]: ...

    def varied(self, stream: Random) -> Iterator[Problem]: ...


@contextmanager
def naming(problem: Problem) -> Iterator[None]:
    """Adds the problem and the settings to a failure."""
    try:
        yield
    except ContractError as error:
        raise ContractError(f"{str(error).rstrip('.')}. This was on {problem}") from None


class Stage(StrEnum):
    """Of `verify --recompute`."""

    CHECK = "check"
    AUDIT = "fresh audit"
    RECOMPUTATION = "recomputation"


class Result(NamedTuple):
    record: Record
    table: pd.DataFrame


@dataclass(frozen=True)
class Likeness:
    """What a submitted job and its recomputation have in common."""

    features: bool  # to the last bit
    hardware: bool

    @property
    def identical(self) -> bool:
        return self.features and self.hardware


@dataclass
class Checks(ABC, Generic[T]):
    """Each base class of threat models has a subclass of this."""

    threat: T

    # Whether a result can be recomputed without the attacks that its author added.
    allows_own_attacks: ClassVar[bool] = False

    def easier_suites(self, threat: Keys) -> list[Keys]:
        """For a method that has certified nothing on the threat model's check suites."""
        return []

    def certifies_something(self, trial: Trial, model: Model) -> bool | None:
        """None if larger settings of the method would not give more to test."""
        return None

    def search(self, problems: ProblemSet, after_brute_force: bool) -> bool:
        """Raises ContractError on a counterexample. Says whether it could look for one."""
        return False

    def more_checks(self) -> list[Callable[[ProblemSet], str]]:
        """Each raises if it fails, with its docstring as the fix, or says why it tests nothing."""
        return []

    @abstractmethod
    def why_untested(self, result: Result) -> str:
        """Why an audited job put no claim to a test, if it did not."""

    @abstractmethod
    def recount(self, stated: Result, data: Splits, alpha: float) -> tuple[Assessment, bool]:
        """A record's assessment, with all that can be counted from its table counted again.

        With it comes whether its bounds' slack is exact, and not just the least possible. Raises
        ValueError if the table contradicts the record.
        """

    def hunt(self, problem: Problem, share: float, stream: Random) -> str:
        """Describes a false claim on a board's own data, if a share of its time finds one."""
        return ""

    def sample(self, n_test: int, least: int, stream: Random) -> list[int]:
        """The test examples on which a job is recomputed."""
        return list(range(n_test))

    @abstractmethod
    def compare(
        self, stated: Result, again: Result, like: Likeness, alpha: float
    ) -> Iterator[tuple[Stage, str]]:
        """The faults that a recomputation shows."""
