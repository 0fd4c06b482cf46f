"""The protocol of a job, which is all that the runner knows about how a threat model works."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from harness.contracts.assessment import Assessment
from harness.contracts.kinds import Declared
from harness.contracts.method import Model
from harness.contracts.splits import Splits
from harness.contracts.trial import Trial
from harness.errors import InputError

T = TypeVar("T")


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


@dataclass
class Evaluation(ABC, Generic[T]):
    """One method under one threat model. Workers `run` its shards, and one `join`s them."""

    threat: T
    trial: Trial
    data: Splits
    limits: AuditLimits
    earlier: Assessment | None = None  # of the same job with fewer attacks, to carry on from

    @staticmethod
    def shards(n_test: int, size: int) -> list[range]:
        """The test examples, in pieces of about `size` if they can be judged apart."""
        return [range(n_test)]

    @property
    def model(self) -> Model | None:
        """The fit that is certified, if the method gives one. Every worker must get the same."""
        return None

    @abstractmethod
    def run(self, shard: range) -> pd.DataFrame:
        """A row for each of these test examples, which does not depend on the others."""

    @abstractmethod
    def join(self, rows: pd.DataFrame) -> Assessment:
        """What the rows of all shards show."""

    def replay(self, position: int, witness: dict[str, Any]) -> tuple[str, bool]:
        """What a stored witness does to this test example, in words, and whether it works."""
        raise InputError("this threat model has no witnesses against single examples.")
