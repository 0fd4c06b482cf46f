"""The base of threat models whose certificate is a radius for each test example."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd

from harness.audit.leaks import fit_on_random_labels
from harness.audit.per_example.adversary import Adversary
from harness.audit.per_example.auditor import Auditor, stored_rows
from harness.audit.per_example.checks import RadiusChecks
from harness.audit.per_example.classes import by_class
from harness.audit.per_example.examples import notable_examples
from harness.audit.per_example.exhibits import caption, exhibits
from harness.audit.per_example.stored_witness import replay_stored
from harness.audit.per_example.tally import tally_radii
from harness.contracts.assessment import Assessment
from harness.contracts.evaluation import AuditLimits, Evaluation
from harness.contracts.method import ABSTAIN, Model
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel, blob_suites
from harness.contracts.trial import Trial
from harness.results.records import MEAN_CERTIFIED, Exhibit, ThreatDescription

LARGEST_RADIUS = 1e9  # a constant classifier's is infinite, which JSON cannot hold


class RadiusEvaluation(Evaluation["RadiusThreat"]):
    @staticmethod
    def shards(n_test: int, size: int) -> list[range]:
        return [range(at, min(at + size, n_test)) for at in range(0, max(n_test, 1), size)]

    @property
    def model(self) -> Model:
        return self._auditor.adversary.model

    def run(self, shard: range) -> pd.DataFrame:
        return self._auditor.run(shard, self._earlier_rows)

    def join(self, rows: pd.DataFrame) -> Assessment:
        found, label = self._auditor.assess(rows), self.threat.describe().budget_label
        findings = [bound.witness["finding"] for bound in found.bounds]
        refuting = [bound.witness["finding"] for bound in found.bounds if bound.beaten()]
        shown = exhibits(findings, refuting, self.data, label, self.threat.exhibit)
        return replace(found, exhibits=shown)

    def replay(self, position: int, witness: dict[str, Any]) -> tuple[str, bool]:
        auditor, label = self._auditor, self.threat.describe().budget_label
        finding, works, inside = replay_stored(auditor, position, witness)
        said = caption(finding, self.data, label)
        return said + " That is inside the certificate." * (works and inside), works

    @cached_property
    def _auditor(self) -> Auditor:
        threat, trial = self.threat, self.trial
        if threat.traits.changes_training_data and self.limits.examples:
            fit_on_random_labels(trial)
        adversary = threat.adversary(trial, trial.first_fit(), self.limits)
        return Auditor(adversary, self.data, threat.largest_radius(trial))

    @cached_property
    def _earlier_rows(self) -> pd.DataFrame | None:
        earlier = self.earlier
        return (
            None
            if not earlier or earlier.table is None
            else stored_rows(earlier.table, earlier.basis)
        )


class RadiusThreat(ThreatModel):
    """Every test example is certified by the method, and some are attacked by an `Adversary`."""

    evaluation: ClassVar = RadiusEvaluation
    checks: ClassVar = RadiusChecks

    metric = "accuracy"
    higher_is_better = True
    takes_attacks = True
    ranked_by = MEAN_CERTIFIED
    reading = (
        "Certified on every test example, and attacked on those audited. Tightness compares the "
        "certificate with the cheapest attack found, at the median audited example: 1 is exact."
    )

    @abstractmethod
    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> Adversary[Any]: ...

    def exhibit(self, witness: dict[str, Any], position: int, data: Splits) -> Exhibit:
        """Shows a stored witness against this test example, as pictures or a table."""
        return Exhibit()

    def training_rows(self, witness: dict[str, Any]) -> list[int]:
        """The positions of the training examples that a stored witness changes."""
        return []

    def largest_radius(self, trial: Trial) -> float:
        """Larger claims are cut down to this."""
        return LARGEST_RADIUS

    def describe(self) -> ThreatDescription:
        """A median could be bought with one class, or with accuracy."""
        return super().describe().model_copy(update={"ranked_by": MEAN_CERTIFIED})

    def explain(self, found: Assessment, position: int) -> str:
        assert found.table is not None
        worst, count = found.bounds[position].witness["finding"], len(found.bounds)
        answer = "abstain" if worst.outcome == ABSTAIN else f"class {worst.outcome}"
        return (
            f"{sum(bound.beaten() for bound in found.bounds)} of {count} audited certificates are "
            f"wrong. Test example {found.table['index'][worst.position]} is certified as class "
            f"{worst.prediction} up to {worst.radius:g} ({self.describe().budget_label}), but a "
            f"witness at {worst.cost:g} makes it {answer} (attack: {worst.attack})."
        )

    def tally(self, found: Assessment, data: Splits) -> Assessment:
        table = found.table
        assert table is not None
        label, audited = self.describe().budget_label, "witness" in table  # a log was not
        shown = notable_examples(table, data, self.training_rows, label) if audited else []
        return replace(
            tally_radii(self, found, data.class_names),
            reports=by_class(table, data),
            examples=shown,
        )

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        return {"budgets": [0, 1, 2, 5, 10]} if getattr(cls, "whole_budgets", False) else {}

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "budgets": [0, 1]}
        larger = blob_suites(threat, n=300, n_test=200, n_classes=3)
        return blob_suites(threat, n=40, n_test=12) + larger
