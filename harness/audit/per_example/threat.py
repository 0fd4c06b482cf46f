"""The base of threat models whose certificate is a radius for each test example."""

from abc import abstractmethod
from collections import Counter
from typing import Any, ClassVar, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.audit.leaks import fit_on_random_labels
from harness.audit.per_example import figures
from harness.audit.per_example.adversary import Adversary
from harness.audit.per_example.auditor import Auditor
from harness.audit.per_example.classes import by_class
from harness.audit.per_example.exhibits import exhibits
from harness.audit.per_example.summary import summarise
from harness.audit.verdict import decide
from harness.contracts.method import ABSTAIN, Model
from harness.contracts.splits import Splits, as_float
from harness.contracts.threat import AuditLimits, Measurement, ThreatModel, blob_suites
from harness.contracts.trial import Trial
from harness.results.records import Exhibit, Figure, Record, Summary
from harness.utils.mapped import map_rows

LARGEST_RADIUS = 1e9  # a constant classifier's is infinite, which JSON cannot hold


class RadiusThreat(ThreatModel):
    """Every test example is certified by the method, and some are attacked by an `Adversary`."""

    metric = "accuracy"
    higher_is_better = True
    takes_attacks = True
    ranked_by = figures.MEDIAN  # or "Mean certified"
    reading = (
        "Certified on every test example, and attacked on those audited. Tightness compares the "
        "certificate with the cheapest attack found, at the median audited example: 1 is exact."
    )
    # If budgets are counts, a radius r covers a cost of r. Otherwise it covers any cost under r.
    whole_budgets: ClassVar[bool] = False
    # Whether a witness, shrunk to the costs a and b, gives two cases |a - b| apart either way.
    budget_is_distance: ClassVar[bool] = False

    @abstractmethod
    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> Adversary[Any]: ...

    def radius_figures(self, radius: NDArray[np.float64], stopped_early: bool) -> list[Figure]:
        """The figures that sum up the radii. A wrong answer's radius is minus infinity."""
        if self.ranked_by == figures.MEDIAN:
            return [figures.median_radius(radius)]
        mean = figures.mean_certified(radius, self.budgets)
        return [mean, figures.average_radius(radius, stopped_early)]

    def exhibit(self, witness: dict[str, Any], position: int, data: Splits) -> Exhibit:
        """Shows a stored witness against this test example, as pictures or a table."""
        return Exhibit()

    def training_rows(self, witness: dict[str, Any]) -> list[int]:
        """The positions of the training examples that a stored witness changes."""
        return []

    def largest_radius(self, trial: Trial) -> float:
        """Larger claims are cut down to this."""
        return LARGEST_RADIUS

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        return {"budgets": [0, 1, 2, 5, 10]} if cls.whole_budgets else super().usual_settings(data)

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "budgets": [0, 1]}
        larger = blob_suites(threat, n=300, n_test=200, n_classes=3)
        return blob_suites(threat, n=40, n_test=12) + larger

    def auditor(self, trial: Trial, data: Splits, limits: AuditLimits) -> Auditor:
        """Fits the method. Workers may then certify and audit different shards of the test set."""
        if self.changes_training_data and limits.examples:
            fit_on_random_labels(trial)
        adversary = self.adversary(trial, trial.first_fit(), limits)
        return Auditor(adversary, data, self.whole_budgets, self.largest_radius(trial))

    examiner: ClassVar = auditor  # its released name

    @final
    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        auditor = self.auditor(trial, data, limits)
        return self.concluded(auditor, auditor.run(range(len(data.test))))

    def concluded(self, auditor: Auditor, rows: pd.DataFrame) -> Measurement:
        """The verdict and the summary, from the rows of all shards."""
        (found, findings), data = auditor.assess(rows), auditor.data
        refuting = [f for f, bound in zip(findings, found.bounds, strict=True) if bound.beaten()]

        def explain(position: int) -> str:
            worst = findings[position]
            answer = "abstain" if worst.outcome == ABSTAIN else f"class {worst.outcome}"
            return (
                f"{len(refuting)} of {len(findings)} audited certificates are wrong. Test example "
                f"{int(data.test.index[worst.position])} is certified as class {worst.prediction} "
                f"up to {worst.radius:g} ({self.budget_label}), but a witness at {worst.cost:g} "
                f"makes it {answer} (attack: {worst.attack})."
            )

        assert found.table is not None
        summary = Summary(
            reports=by_class(found.table, data),
            diagnostics=auditor.trial.diagnostics(auditor.adversary.model),
            exhibits=exhibits(findings, refuting, data, self.budget_label, self.exhibit),
        )
        verdict = decide(found, self.higher_is_better, explain)
        return Measurement(verdict, self.refreshed(summary, found.table), found.table)

    def refreshed(self, summary: Summary, table: pd.DataFrame) -> Summary:
        kept = {
            key: getattr(summary, key)
            for key in ("diagnostics", "examples", "exhibits", "official")
        }
        if "attack" in table:
            kept["attacks"] = dict(Counter(table["attack"].dropna()))
        own = self.summarise(table)
        return own.model_copy(update=kept | {"reports": own.reports or summary.reports})

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        rounding = np.zeros(len(table))
        if not self.whole_budgets:  # what float32 may move a boundary by, however small the radius
            sizes = map_rows(lambda rows: as_float(rows).flatten(1).norm(dim=1), data.test.x)
            rounding = 1e-5 * sizes.numpy()
        inside = table["attacked_radius"] < (1 - 1e-3) * table["certified_radius"] - rounding
        if record.verdict.basis == "deterministic" and inside.any():
            raise ValueError("a stored witness lies within its certified radius")
        if record.role != "certifies" and table["certified_radius"].notna().any():
            raise ValueError("it has radii, and declares no certificate")
        reports = by_class(table, data) if record.summary.reports else []
        return self.refreshed(record.summary.model_copy(update={"reports": reports}), table)

    def summarise(self, table: pd.DataFrame) -> Summary:
        return summarise(table, self.budgets, self.whole_budgets, self.radius_figures)
