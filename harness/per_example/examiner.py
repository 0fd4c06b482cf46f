"""Certifying and auditing a shard of the test examples, and the verdict on all of them."""

import json
import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from harness.cache import seed_from
from harness.data import Split, Splits
from harness.method import ABSTAIN, Certificate, Model, seed_globals
from harness.per_example.audit import Audit, Finding
from harness.per_example.caveats import at_chance, audit_caveats, powerless
from harness.per_example.exhibits import exhibits
from harness.per_example.retrial import beyond_chance
from harness.progress import track
from harness.records import Summary, Verdict
from harness.threat import AuditLimits, Measurement
from harness.trial import ContractError, Trial

if TYPE_CHECKING:
    from harness.per_example.threat import PerExampleThreat

AUDIT_SEED = 1  # fixed, so that every method and seed is audited on the same examples


class RadiusExaminer:
    def __init__(
        self, threat: "PerExampleThreat", trial: Trial, data: Splits, limits: AuditLimits
    ) -> None:
        self.threat, self.trial, self.data, self.limits = threat, trial, data, limits
        self.model = trial.fit()
        self.adversary = threat.adversary(trial, self.model, limits)
        order = np.random.default_rng(AUDIT_SEED).permutation(len(data.test))
        self.audited: list[int] = order[: limits.audited(len(order))].tolist()
        self.audit: Audit[Any] | None = None
        self.call = lru_cache(maxsize=1)(self._call)

    def examine(self, positions: range) -> pd.DataFrame:
        # Rounding varies with the batch, so the model's calls are the same whatever the shards.
        step = self.model.examples_per_call
        starts = range(positions.start // step * step, positions.stop, step)
        claims = pd.concat(map(self.call, track(starts, "certify"))).loc[list(positions)]
        findings = pd.Series(None, claims.index, dtype="string")
        for position in track([p for p in self.audited if p in positions], "audit"):
            findings[position] = json.dumps(vars(self._finding(position, claims.loc[position])))
        return claims.assign(finding=findings)

    def conclude(self, examined: pd.DataFrame) -> Measurement:
        basis, *others = examined["basis"].unique()
        if others:
            raise ContractError("certify() gave different bases for different examples")
        trial, test, threat = self.trial, self.data.test, self.threat
        findings = [Finding(**json.loads(text)) for text in examined["finding"][self.audited]]
        beaten, probabilistic = [f for f in findings if f.beaten], basis == "probabilistic"
        refuted = bool(beaten) and (
            not probabilistic or beyond_chance(beaten, trial.train.alpha, self._beaten_again)
        )
        messages = (
            self._refutation(beaten, probabilistic)
            if refuted
            else audit_caveats(findings, self.limits),
            at_chance(torch.tensor(examined["prediction"].array), test.y, trial.train.n_classes),
        )
        verdict = Verdict(
            status="refuted" if refuted else "ok",
            message=" ".join(filter(None, messages)),
            basis=basis if trial.certifies else None,
            refits=sum(len(finding.tried) for finding in findings),
        )
        table = _table(test, examined, [] if powerless(findings) else findings)
        shown = exhibits(findings, beaten * refuted, self.data, threat.budget_label, threat.exhibit)
        summary = Summary(diagnostics=trial.diagnostics(self.model), exhibits=shown)
        return Measurement(verdict, threat.refreshed(summary, table), table)

    def _call(self, start: int) -> pd.DataFrame:
        x = self.trial.test[start : start + self.model.examples_per_call]
        seed_globals(seed_from(self.trial.train.noise_seed, "certify", start), x)
        claim = self._claim(self.model, x)
        columns = {
            "prediction": claim.prediction.numpy(),
            "certified_radius": claim.radius.double().numpy(),
            "basis": claim.basis,
            "stopped_early": claim.stopped_early,
            **{f"details.{name}": values.numpy() for name, values in claim.details.items()},
        }
        return pd.DataFrame(columns, index=range(start, start + len(x)))

    def _claim(self, model: Model, x: Tensor) -> Certificate:
        """The method's certificate as it is reported, with a NaN radius where none is claimed."""
        if not self.trial.certifies:
            return Certificate(self.trial.predict(model, x), torch.full((len(x),), math.nan))
        claim = self.trial.certify(model, x, self.threat)
        radius = claim.radius.floor() if self.threat.whole_budgets else claim.radius
        radius = radius.clamp(max=self.threat.largest_radius(self.trial))
        radius[claim.prediction == ABSTAIN] = math.nan
        return replace(claim, radius=radius)

    def _finding(self, position: int, claim: Any) -> Finding:
        finding = Finding(position, int(claim["prediction"]), float(claim["certified_radius"]))
        if self.audit is None:
            probabilistic = claim["basis"] == "probabilistic"
            self.audit = Audit(self.trial, self.model, self.adversary, self.limits, probabilistic)
        self.audit.run(finding)
        finding.beaten = self.adversary.beats(position, finding.cost, finding.radius)
        if finding.searched and finding.prediction == self.data.test.y[position]:
            early = claim["stopped_early"]
            finding.full_radius = self._full_radius(finding) if early else finding.radius
        return finding

    def _full_radius(self, finding: Finding) -> float:
        """For tightness alone: to report the larger of two bounds would spend alpha twice."""
        x = self.trial.test[finding.position][None]
        if (full := self.trial.certify_fully(self.model, x, self.threat)) is None:
            return math.nan
        return float(full.radius) if int(full.prediction) == finding.prediction else 0

    def _beaten_again(self, finding: Finding, number: int) -> bool:
        trial = self.trial
        model = trial.fit(noise_seed=seed_from("retrial", trial.train.noise_seed, number))
        claim = self._claim(model, trial.test[finding.position][None])
        inside = self.adversary.beats(finding.position, finding.cost, float(claim.radius))
        return inside and finding.outcome != int(claim.prediction)

    def _refutation(self, refuting: list[Finding], probabilistic: bool) -> str:
        worst = max(refuting, key=lambda finding: finding.radius - finding.cost)
        doubt = " Or else predict() guesses where it should abstain." if probabilistic else ""
        return (
            f"{len(refuting)} of {len(self.audited)} audited certificates are wrong. Test example "
            f"{int(self.data.test.index[worst.position])} is certified as class {worst.prediction} "
            f"up to {worst.radius:g} ({self.threat.budget_label}), but a witness at "
            f"{worst.cost:g} makes it class {worst.outcome}.{doubt}"
        )


def _table(test: Split, examined: pd.DataFrame, findings: list[Finding]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "index": test.index.numpy(),
            "label": test.y.numpy(),
            **{name: examined[name].to_numpy() for name in ("prediction", "certified_radius")},
            "attacked_radius": math.nan,
            "probed": False,
            "searched": False,
            "witness": pd.Series([None] * len(test), dtype="string"),
            **{
                str(name): rows.to_numpy()
                for name, rows in examined.filter(like="details.").items()
            },
            "full_radius": math.nan,
        }
    )
    for finding in findings:
        row = finding.position
        table.at[row, "probed"], table.at[row, "searched"] = finding.probed, finding.searched
        table.at[row, "full_radius"] = finding.full_radius
        if finding.witness is not None:
            witness = json.dumps({**finding.witness, "prediction": finding.outcome})
            table.at[row, "attacked_radius"], table.at[row, "witness"] = finding.cost, witness
    return table if examined["stopped_early"].any() else table.drop(columns="full_radius")
