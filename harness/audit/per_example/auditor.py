"""Certifies and audits test examples, a shard at a time, and gathers what was found."""

import json
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from harness.audit.assessment import Assessment, Bound
from harness.audit.per_example.adversary import Adversary
from harness.audit.per_example.caveats import at_chance, audit_caveats, powerless
from harness.audit.per_example.recertify import beyond_chance
from harness.audit.per_example.replay import Finding, Replayer, bracket
from harness.contracts.method import ABSTAIN, Certificate, Model, seed_globals
from harness.contracts.splits import Split, Splits
from harness.contracts.trial import ContractError
from harness.utils.cache import seed_from
from harness.utils.progress import track

AUDIT_SEED = 1  # fixed, so that every method and seed is audited on the same examples


class Auditor:
    """Holds one job's fitted model. A row's result does not depend on the shard that it is in."""

    def __init__(
        self, adversary: Adversary[Any], data: Splits, whole: bool, largest_radius: float
    ) -> None:
        self.adversary, self.trial, self.data = adversary, adversary.trial, data
        self.whole, self.largest_radius = whole, largest_radius
        order = np.random.default_rng(AUDIT_SEED).permutation(len(data.test))
        self.audited: list[int] = order[: adversary.limits.audited(len(order))].tolist()
        self.replayer: Replayer | None = None
        self.certified_batch = lru_cache(maxsize=1)(self._certified_batch)

    def run(self, positions: range) -> pd.DataFrame:
        """A row for each of these test examples: its certificate, and any finding as JSON."""
        # Rounding varies with the batch, so the model's calls are the same whatever the shards.
        step = self.adversary.model.examples_per_call
        starts = range(positions.start // step * step, positions.stop, step)
        claims = pd.concat(map(self.certified_batch, track(starts, "certify"))).loc[list(positions)]
        findings = pd.Series(None, claims.index, dtype="string")
        for position in track([p for p in self.audited if p in positions], "audit"):
            findings[position] = json.dumps(vars(self._finding(position, claims.loc[position])))
        return claims.assign(finding=findings)

    def assess(self, rows: pd.DataFrame) -> tuple[Assessment, list[Finding]]:
        """From the rows of all test examples: a bound per finding, the worst beaten one last."""
        basis, *others = rows["basis"].unique()
        if others:
            raise ContractError("certify() gave different bases for different examples")
        trial, test = self.trial, self.data.test
        findings = [Finding(**json.loads(text)) for text in rows["finding"][self.audited]]
        beaten = [finding for finding in findings if self.bound(finding).beaten()]
        unlucky = []
        if beaten and basis == "probabilistic":
            real = beyond_chance(beaten, trial.train.alpha, self._beaten_again)
            unlucky = [] if real else beaten
        caveats = (
            audit_caveats(findings, len(unlucky), self.adversary.limits),
            at_chance(torch.tensor(rows["prediction"].array), test.y, trial.train.n_classes),
        )
        refuting = sorted(beaten, key=lambda finding: finding.cost - finding.radius)[::-1]
        findings = [f for f in findings if f not in beaten] + refuting
        found = Assessment(
            basis=basis if trial.certifies else None,
            # A sound probabilistic bound may miss now and then.
            bounds=[
                replace(self.bound(f), slack=math.inf) if f in unlucky else self.bound(f)
                for f in findings
            ],
            caveats=list(filter(None, caveats)),
            table=_table(test, rows, [] if powerless(findings) else findings),
            replays=sum(len(finding.tried) for finding in findings),
        )
        return found, findings

    def bound(self, finding: Finding) -> Bound:
        return bracket(self.adversary, self.whole, finding, finding.radius)

    def _certified_batch(self, start: int) -> pd.DataFrame:
        model = self.adversary.model
        x = self.trial.test[start : start + model.examples_per_call]
        seed_globals(seed_from(self.trial.train.noise_seed, "certify", start), x)
        claim = self._claim(model, x)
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
        claim = self.trial.certify(model, x, self.adversary.threat)
        radius = claim.radius.floor() if self.whole else claim.radius
        radius = radius.clamp(max=self.largest_radius)
        radius[claim.prediction == ABSTAIN] = math.nan
        return replace(claim, radius=radius)

    def _finding(self, position: int, claim: Any) -> Finding:
        finding = Finding(position, int(claim["prediction"]), float(claim["certified_radius"]))
        self.replayer = self.replayer or Replayer(self.adversary, claim["basis"] == "probabilistic")
        self.replayer.run(finding)
        if finding.searched and finding.prediction == self.data.test.y[position]:
            early = claim["stopped_early"]
            finding.full_radius = self._full_radius(finding) if early else finding.radius
        return finding

    def _full_radius(self, finding: Finding) -> float:
        """The radius without stopping early, for tightness. Reporting it spends alpha twice."""
        x = self.trial.test[finding.position][None]
        if (
            full := self.trial.certify_fully(self.adversary.model, x, self.adversary.threat)
        ) is None:
            return math.nan
        return float(full.radius) if int(full.prediction) == finding.prediction else 0

    def _beaten_again(self, finding: Finding, number: int) -> bool:
        trial = self.trial
        model = trial.fit(noise_seed=seed_from("recertify", trial.train.noise_seed, number))
        claim = self._claim(model, trial.test[finding.position][None])
        inside = bracket(self.adversary, self.whole, finding, float(claim.radius)).beaten()
        return inside and finding.outcome != int(claim.prediction)


def _table(test: Split, rows: pd.DataFrame, findings: list[Finding]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "index": test.index.numpy(),
            "label": test.y.numpy(),
            **{name: rows[name].to_numpy() for name in ("prediction", "certified_radius")},
            "attacked_radius": math.nan,
            "probed": False,
            "searched": False,
            "witness": pd.Series([None] * len(test), dtype="string"),
            **{
                str(name): column.to_numpy()
                for name, column in rows.filter(like="details.").items()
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
    return table if rows["stopped_early"].any() else table.drop(columns="full_radius")
