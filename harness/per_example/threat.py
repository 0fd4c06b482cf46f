"""A threat model whose certificates are radii: fit, certify every example, audit some."""

import json
import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from harness.data import Split
from harness.method import ABSTAIN, Certificate, Model
from harness.per_example.audit import Adversary, Audit, Finding
from harness.per_example.summary import MEDIAN, summarise
from harness.records import Summary, Verdict
from harness.threat import AuditLimits, Measurement, ThreatModel
from harness.trial import Trial

AUDIT_SEED = 1  # fixed, so that every method and seed is audited on the same examples


class PerExampleThreat(ThreatModel):
    metric = "accuracy"
    higher_is_better = True
    ranked_by = MEDIAN
    whole_budgets: ClassVar[bool]

    @abstractmethod
    def adversary(self, trial: Trial, model: Model) -> Adversary[Any]: ...

    def largest_radius(self, trial: Trial) -> float:
        return math.inf

    def measure(self, trial: Trial, test: Split, limits: AuditLimits) -> Measurement:
        model = trial.fit()
        claim = self._claim(trial, model, trial.test)
        order = np.random.default_rng(AUDIT_SEED).permutation(len(test))[: limits.examples]
        findings = [
            Finding(i, int(claim.prediction[i]), float(claim.radius[i])) for i in order.tolist()
        ]
        probabilistic = claim.basis == "probabilistic"
        audit = Audit(trial, self.adversary(trial, model), limits.refits, probabilistic)
        audit.run(findings)

        crossed = [finding for finding in findings if finding.cost <= finding.radius]
        refuting = self._beyond_chance(trial, crossed, audit) if probabilistic else crossed
        verdict = Verdict(
            status="refuted" if refuting else "ok",
            message=self._refutation(test, refuting, len(findings))
            if refuting
            else _caveats(audit, findings, crossed),
            basis=claim.basis if trial.certifies else None,
            refits=audit.refits,
        )
        return Measurement(verdict, _table(test, claim, findings))

    def summarise(self, table: pd.DataFrame) -> Summary:
        return summarise(table, self.budgets, self.whole_budgets)

    def _claim(self, trial: Trial, model: Model, x: Tensor) -> Certificate:
        """The method's certificate as it is reported, with a NaN radius where none is claimed."""
        if not trial.certifies:
            return Certificate(trial.predict(model, x), torch.full((len(x),), math.nan))
        claim = trial.certify(model, x, self)
        radius = claim.radius.floor() if self.whole_budgets else claim.radius
        radius = radius.clamp(max=self.largest_radius(trial))
        radius[claim.prediction == ABSTAIN] = math.nan
        return Certificate(claim.prediction, radius, claim.basis, claim.details)

    def _beyond_chance(
        self, trial: Trial, crossed: list[Finding], audit: Audit[Any]
    ) -> list[Finding]:
        """A bound at the suite's alpha may be wrong now and then. One at the strict may not."""
        if not crossed:
            return []
        x = trial.test[[finding.position for finding in crossed]]
        strict = self._claim(trial, trial.fit(alpha=audit.strict_alpha), x)
        return [
            finding
            for finding, prediction, radius in zip(
                crossed, strict.prediction.tolist(), strict.radius.tolist(), strict=True
            )
            if finding.cost <= radius and finding.outcome != prediction
        ]

    def _refutation(self, test: Split, refuting: list[Finding], audited: int) -> str:
        worst = max(refuting, key=lambda finding: finding.radius - finding.cost)
        return (
            f"{len(refuting)} of {audited} audited certificates are wrong. Test example "
            f"{int(test.index[worst.position])} is certified as class {worst.prediction} up to "
            f"{worst.radius:g} {self.budget_label}, but {worst.cost:g} make it class "
            f"{worst.outcome}."
        )


def _caveats(audit: Audit[Any], findings: list[Finding], crossed: list[Finding]) -> str:
    if not findings:
        return "Not audited: the suite asks for no audit examples."
    if audit.powerless:
        return (
            f"Not audited: at the level that a refutation needs, {audit.strict_alpha:.0e}, the "
            "method always abstains. Give it more samples."
        )
    notes = []
    if crossed:
        notes.append(
            f"Witnesses beat {len(crossed)} of {len(findings)} audited bounds, but none once "
            "they were recomputed at a far smaller alpha: too little to refute."
        )
    if (searched := sum(finding.searched for finding in findings)) < len(findings):
        probed = sum(finding.probed for finding in findings)
        notes.append(
            f"The cap on refits was reached: of {len(findings)} examples, {searched} were "
            f"searched and {probed} had a bound probed."
        )
    return " ".join(notes)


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
