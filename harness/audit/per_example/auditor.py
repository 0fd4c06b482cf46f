"""Certifies and audits test examples, a shard at a time, and gathers what was found."""

import json
import math
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from harness.audit.attack_plugins import BUILT_IN
from harness.audit.per_example.adversary import Adversary
from harness.audit.per_example.attacks import ExampleAudit, Finding, bracket
from harness.audit.per_example.caveats import (
    at_chance,
    audit_caveats,
    hidden_by_rounding,
    why_unaudited,
)
from harness.audit.per_example.hunt import Hunt
from harness.audit.per_example.recertify import beyond_chance
from harness.audit.per_example.renaming import knows_the_classes
from harness.audit.per_example.replay import GUESSES, Replayer
from harness.audit.per_example.walk import Effort, Stop, Walker
from harness.contracts.assessment import Assessment, Bound
from harness.contracts.cells import around
from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import ABSTAIN, Certificate, Model, seed_globals
from harness.contracts.splits import Split, Splits
from harness.contracts.trial import ContractError
from harness.utils.cache import seed_from
from harness.utils.progress import track

WALK = "a walk along its radii"
HUNTED = 0.5  # witnesses that the hunt tries, for each replay on the seeded sample
SURVEYED = 50  # examples among which it looks for the least slack, for each one in that sample


def audited_positions(limits: AuditLimits, available: int) -> list[int]:
    order = np.random.default_rng(limits.seed).permutation(available)
    return [int(position) for position in order[: limits.audited(available)]]


class Auditor:
    """Holds one job's fitted model. A row's result does not depend on the shard that it is in."""

    def __init__(self, adversary: Adversary[Any], data: Splits, largest_radius: float) -> None:
        self.adversary, self.trial, self.data = adversary, adversary.trial, data
        self.whole, self.largest_radius = adversary.threat.traits.whole_budgets, largest_radius
        self.audited = audited_positions(adversary.limits, len(data.test))
        self.replayer: Replayer | None = None
        self.certified_batch = lru_cache(maxsize=1)(self._certified_batch)

    def run(self, positions: range, earlier: pd.DataFrame | None = None) -> pd.DataFrame:
        """A row for each of these test examples: its certificate, and any finding as JSON.

        `earlier` has the rows of a job that lacked only the last attacks. Then only those run.
        """
        if earlier is None:
            # Rounding varies with the batch, so the model's calls are the same in any shards.
            step = self.adversary.model.examples_per_call
            starts = range(positions.start // step * step, positions.stop, step)
            claims = pd.concat(map(self.certified_batch, track(starts, "certify")))
            earlier = claims.assign(finding=pd.Series(None, claims.index, dtype="string"))
        rows = earlier.loc[list(positions)].copy()
        audited = [position for position in self.audited if position in positions]
        done = self._surveyed(audited, rows)
        for position in track(audited, "audit"):
            finding = done.get(position) or self._finding(position, rows.loc[position])
            rows.at[position, "finding"] = json.dumps(vars(finding))
        return rows

    def assess(self, rows: pd.DataFrame) -> Assessment:
        """From the rows of all test examples: a bound per audited one, the worst beaten one last.

        The `witness` of each bound holds its finding.
        """
        basis, *others = rows["basis"].unique()
        if others:
            raise ContractError("certify() gave different bases for different examples")
        trial, test = self.trial, self.data.test
        findings = [Finding(**json.loads(text)) for text in rows["finding"][self.audited]]
        beaten = [finding for finding in findings if self._bound(finding, finding.cost).beaten()]
        unlucky = []
        if beaten and basis == "probabilistic":
            if not beyond_chance(beaten, trial.train.alpha, self._beaten_again):
                unlucky = beaten
            elif not any(finding.confirmed for finding in beaten):
                raise ContractError(GUESSES.format("or else the radii are a little too large"))
        prediction = torch.tensor(rows["prediction"].array)
        unaudited = why_unaudited(findings, prediction, self.adversary.limits)
        unaudited = unaudited or hidden_by_rounding([f for f in findings if f not in beaten])
        refuting, counts = [finding for finding in beaten if finding not in unlucky], not unaudited
        n_audited, replays = sum(f.searched for f in findings), sum(len(f.tried) for f in findings)
        if trial.certifies and not (refuting or unaudited):
            refuting = self._hunt(rows, findings, replays) if basis == "deterministic" else []
            unaudited = "" if refuting else knows_the_classes(self.adversary, rows, test.y)
        refuting.sort(key=lambda finding: finding.radius - finding.cost)
        findings = [finding for finding in findings if finding not in refuting] + refuting
        caveats = audit_caveats(findings, len(unlucky))
        for finding in reversed(findings):
            trial.attack_errors.update(finding.errors)
        return Assessment(
            basis=basis if trial.certifies else None,
            bounds=[
                # A sound probabilistic bound may miss now and then.
                self._bound(f, math.inf if f in unlucky else self._least_cost(f))
                for f in findings
            ],
            n_audited=n_audited,
            caveats=[*caveats, at_chance(prediction, test.y, trial.train.n_classes)],
            table=_table(test, rows, findings, counts=bool(refuting) or counts),
            replays=replays,
            unaudited=unaudited,
        )

    def _surveyed(self, positions: list[int], rows: pd.DataFrame) -> dict[int, Finding]:
        """Has them attacked together. Where no claim is at stake, that is the whole audit."""
        adversary, trial = self.adversary, self.trial
        if not positions or rows["basis"].iloc[0] == "probabilistic":
            return {}
        x, prediction = trial.test[positions], rows.loc[positions, "prediction"].tolist()
        witnesses = adversary.survey(x, torch.tensor(prediction))
        if witnesses is None or trial.certifies or trial.attacks:
            return {}
        witnesses = [None if own is None else adversary.validate(own) for own in witnesses]
        moved = [
            clean if own is None else adversary.apply(own, trial.train, clean)[1]
            for own, clean in zip(witnesses, x, strict=True)
        ]
        answers = trial.predict_moved(adversary.model, torch.stack(moved), x).tolist()
        found = {}
        for row, before, after, own in zip(positions, prediction, answers, witnesses, strict=True):
            finding = Finding(row, before, math.nan, searched=True, plugins_run=0)
            if own is not None:
                finding.cost, finding.outcome, finding.attack = adversary.cost(own), after, BUILT_IN
                finding.witness = {k: v.tolist() for k, v in adversary.content(own).items()}
            if (own is None) == (after == before):  # any other is audited alone
                found[row] = finding
        return found

    def _hunt(self, rows: pd.DataFrame, findings: list[Finding], replays: int) -> list[Finding]:
        """A false radius beyond the seeded sample, or one that only a walk reaches."""
        adversary, limits = self.adversary, self.adversary.limits
        effort, stream = Effort(min(HUNTED * replays, limits.refits)), Random(limits.seed)
        chosen = stream.sample(range(len(rows)), min(len(rows), SURVEYED * len(findings)))
        prediction, radius = (rows[name].tolist() for name in ("prediction", "certified_radius"))
        claims = ((row, Stop(None, 0, prediction[row], radius[row])) for row in chosen)
        if not (found := Hunt(Walker(adversary, False, effort, stream, False)).run(claims)):
            return []
        (row, end), known = found, {finding.position: finding for finding in findings}
        finding = known.get(row) or Finding(row, prediction[row], radius[row])
        finding.cost, finding.outcome, finding.attack = end.distance, end.answer, WALK
        content = adversary.content(end.other.witness)
        finding.witness = {name: values.tolist() for name, values in content.items()}
        return [finding]

    def _bound(self, finding: Finding, cost: float) -> Bound:
        bound = bracket(self.adversary, finding.position, finding.radius, cost)
        return replace(bound, witness={"finding": finding})

    def _least_cost(self, finding: Finding) -> float:
        """A control shows what could have been refuted. Only a witness refutes."""
        outside = not self._bound(finding, finding.control_cost).beaten()
        return min(finding.cost, finding.control_cost if outside else math.inf)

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

    def _finding(self, position: int, row: Any) -> Finding:
        finding = Finding(position, int(row["prediction"]), float(row["certified_radius"]))
        if resumed := not pd.isna(row["finding"]):
            finding = Finding(**json.loads(row["finding"]))
        self.replayer = self.replayer or Replayer(self.adversary, row["basis"] == "probabilistic")
        with around(self.trial.test[position]):
            ExampleAudit(self.replayer, finding).run()
        # Training varies between machines, and a witness counts only against its own model.
        doubtful = resumed and row["basis"] == "deterministic"
        beaten = self._bound(finding, finding.cost).beaten()
        if doubtful and beaten and not self._beaten_again(finding, 0):
            raise ContractError("its stored certificates are of another fit. Use a new --out.")
        right = finding.searched and finding.prediction == self.data.test.y[position]
        if right and math.isnan(finding.full_radius):
            early = row["stopped_early"]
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
        inside = bracket(
            self.adversary, finding.position, float(claim.radius), finding.cost
        ).beaten()
        return inside and finding.outcome != int(claim.prediction)


def _table(test: Split, rows: pd.DataFrame, findings: list[Finding], counts: bool) -> pd.DataFrame:
    """The stored table. Unless the audit `counts`, no example is shown as robust."""
    text = pd.Series([None] * len(test), dtype="string")
    table = pd.DataFrame(
        {
            "index": test.index.numpy(),
            "label": test.y.numpy(),
            **{name: rows[name].to_numpy() for name in ("prediction", "certified_radius")},
            **{"attacked_radius": math.nan, "probed": False, "searched": False},
            **dict.fromkeys(("witness", "attack", "finding"), text),
            **{str(name): each.to_numpy() for name, each in rows.filter(like="details.").items()},
            "full_radius": math.nan,
        }
    )
    for finding in findings:
        row = finding.position
        table.at[row, "finding"] = json.dumps(vars(finding) | {"witness": None})
        table.at[row, "full_radius"] = finding.full_radius
        if counts or finding.witness is not None:
            table.at[row, "probed"], table.at[row, "searched"] = finding.probed, finding.searched
        if finding.witness is not None:
            table.at[row, "witness"] = json.dumps(finding.witness | {"prediction": finding.outcome})
            table.at[row, "attacked_radius"], table.at[row, "attack"] = finding.cost, finding.attack
    return table if rows["stopped_early"].any() else table.drop(columns="full_radius")


def stored_rows(table: pd.DataFrame, basis: str | None) -> pd.DataFrame:
    """The rows that `Auditor.run` gave, from the table that was made of them."""
    rows = table.filter(regex=r"^(prediction|certified_radius|finding|details\..*)$").assign(
        basis=basis or "deterministic", stopped_early="full_radius" in table
    )
    for row in table[table["witness"].notna()].to_dict("records"):
        finding, witness = json.loads(row["finding"]), json.loads(row["witness"])
        del witness["prediction"]
        rows.at[finding["position"], "finding"] = json.dumps(finding | {"witness": witness})
    return rows
