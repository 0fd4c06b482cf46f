"""A threat model whose certificates are radii: fit, certify every example, audit some."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data import Splits
from harness.method import Model
from harness.per_example.audit import Adversary
from harness.per_example.examiner import RadiusExaminer
from harness.per_example.summary import summarise
from harness.records import Exhibit, Figure, Record, Summary
from harness.threat import AuditLimits, Examiner, ShardedThreat
from harness.trial import Trial


class PerExampleThreat(ShardedThreat):
    metric = "accuracy"
    higher_is_better = True
    reading = (
        "Certified on every test example, and attacked on those audited. Tightness compares the "
        "certificate with the cheapest attack found, at the median audited example: 1 is exact."
    )
    whole_budgets: ClassVar[bool]

    @abstractmethod
    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> Adversary[Any]: ...

    @abstractmethod
    def radius_figures(self, radius: NDArray[np.float64], stopped_early: bool) -> list[Figure]:
        """What sums up the radii, of which those of wrong answers are minus infinity."""

    def exhibit(self, witness: dict[str, Any], position: int, data: Splits) -> Exhibit:
        """A stored witness against this test example, as pictures or a table."""
        return Exhibit()

    def largest_radius(self, trial: Trial) -> float:
        return math.inf

    def examiner(self, trial: Trial, data: Splits, limits: AuditLimits) -> Examiner:
        return RadiusExaminer(self, trial, data, limits)

    def refreshed(self, summary: Summary, table: pd.DataFrame) -> Summary:
        kept = {"diagnostics": summary.diagnostics, "exhibits": summary.exhibits}
        return self.summarise(table).model_copy(update=kept)

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        inside = table["attacked_radius"] < (1 - 1e-3) * table["certified_radius"]
        if record.verdict.basis == "deterministic" and inside.any():
            raise ValueError("a stored witness lies within its certified radius")
        if record.role != "certifies" and table["certified_radius"].notna().any():
            raise ValueError("it has radii, and declares no certificate")
        return super().recounted(record, table, data, alpha)

    def summarise(self, table: pd.DataFrame) -> Summary:
        return summarise(table, self.budgets, self.whole_budgets, self.radius_figures)
