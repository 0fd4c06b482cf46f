"""A threat model whose certificates are radii: fit, certify every example, audit some."""

import json
import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.cache import seed_from
from harness.data import Split, Splits
from harness.method import ABSTAIN, Certificate, Model
from harness.per_example.audit import Adversary, Audit, Finding
from harness.per_example.caveats import at_chance, audit_caveats
from harness.per_example.exhibits import exhibits
from harness.per_example.retrial import beyond_chance
from harness.per_example.summary import summarise
from harness.progress import track
from harness.records import Exhibit, Figure, Record, Summary, Verdict
from harness.threat import AuditLimits, Measurement, ThreatModel
from harness.trial import Trial

AUDIT_SEED = 1  # fixed, so that every method and seed is audited on the same examples


class PerExampleThreat(ThreatModel):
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

    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        model, test = trial.fit(), data.test
        claim = self._claim(trial, model, trial.test)
        order = np.random.default_rng(AUDIT_SEED).permutation(len(test))[: limits.examples]
        findings = [
            Finding(i, int(claim.prediction[i]), float(claim.radius[i])) for i in order.tolist()
        ]
        probabilistic = claim.basis == "probabilistic"
        adversary = self.adversary(trial, model, limits)
        audit = Audit(trial, model, adversary, limits.refits, probabilistic)
        audit.run(findings)

        crossed = [f for f in findings if adversary.beats(f.position, f.cost, f.radius)]
        refuted = bool(crossed) and (
            not probabilistic
            or beyond_chance(crossed, trial.train.alpha, partial(self._beaten_again, audit))
        )
        messages = (
            self._refutation(test, crossed, len(findings), probabilistic)
            if refuted
            else audit_caveats(audit, findings, crossed),
            at_chance(claim.prediction, test.y, trial.train.n_classes),
        )
        verdict = Verdict(
            status="refuted" if refuted else "ok",
            message=" ".join(filter(None, messages)),
            basis=claim.basis if trial.certifies else None,
            refits=audit.refits,
        )
        table = _table(test, claim, findings)
        if claim.stopped_early:
            right = [f for f in findings if f.searched and f.prediction == test.y[f.position]]
            table["full_radius"] = self._full_radii(trial, model, right)
        shown = exhibits(findings, crossed * refuted, data, self.budget_label, self.exhibit)
        summary = Summary(diagnostics=trial.diagnostics(model), exhibits=shown)
        return Measurement(verdict, self.refreshed(summary, table), table)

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

    def _full_radii(
        self, trial: Trial, model: Model, findings: list[Finding]
    ) -> NDArray[np.float64]:
        """For tightness alone: to report the larger of two bounds would spend alpha twice."""
        radii = np.full(len(trial.test), math.nan)
        for finding in track(findings, "certify fully"):
            if full := trial.certify_fully(model, trial.test[finding.position][None], self):
                same = int(full.prediction) == finding.prediction
                radii[finding.position] = float(full.radius) if same else 0
        return radii

    def _claim(self, trial: Trial, model: Model, x: Tensor) -> Certificate:
        """The method's certificate as it is reported, with a NaN radius where none is claimed."""
        if not trial.certifies:
            return Certificate(trial.predict(model, x), torch.full((len(x),), math.nan))
        claim = trial.certify(model, x, self)
        radius = claim.radius.floor() if self.whole_budgets else claim.radius
        radius = radius.clamp(max=self.largest_radius(trial))
        radius[claim.prediction == ABSTAIN] = math.nan
        return replace(claim, radius=radius)

    def _beaten_again(self, audit: Audit[Any], finding: Finding, number: int) -> bool:
        trial = audit.trial
        model = trial.fit(noise_seed=seed_from("retrial", trial.train.noise_seed, number))
        claim = self._claim(trial, model, trial.test[finding.position][None])
        inside = audit.adversary.beats(finding.position, finding.cost, float(claim.radius))
        return inside and finding.outcome != int(claim.prediction)

    def _refutation(
        self, test: Split, refuting: list[Finding], audited: int, probabilistic: bool
    ) -> str:
        worst = max(refuting, key=lambda finding: finding.radius - finding.cost)
        doubt = " Or else predict() guesses where it should abstain." if probabilistic else ""
        return (
            f"{len(refuting)} of {audited} audited certificates are wrong. Test example "
            f"{int(test.index[worst.position])} is certified as class {worst.prediction} up to "
            f"{worst.radius:g} ({self.budget_label}), but a witness at {worst.cost:g} makes it "
            f"class {worst.outcome}.{doubt}"
        )


def _table(test: Split, claim: Certificate, findings: list[Finding]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "index": test.index.numpy(),
            "label": test.y.numpy(),
            "prediction": claim.prediction.numpy(),
            "certified_radius": claim.radius.double().numpy(),
            "attacked_radius": math.nan,
            "probed": False,
            "searched": False,
            "witness": pd.Series([None] * len(test), dtype="string"),
            **{f"details.{name}": values.numpy() for name, values in claim.details.items()},
        }
    )
    for finding in findings:
        row = finding.position
        table.at[row, "probed"], table.at[row, "searched"] = finding.probed, finding.searched
        if finding.witness is not None:
            witness = json.dumps({**finding.witness, "prediction": finding.outcome})
            table.at[row, "attacked_radius"], table.at[row, "witness"] = finding.cost, witness
    return table
