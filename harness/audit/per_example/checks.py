"""What `harness check` and `harness verify` ask of a certificate that is a radius per example."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from random import Random

import numpy as np
import pandas as pd
import torch

from harness.audit.per_example.agreement import beaten_radii, overclaim
from harness.audit.per_example.attack_path import AttackPath, check_small_witnesses
from harness.audit.per_example.attacks import Finding
from harness.audit.per_example.auditor import audited_positions
from harness.audit.per_example.calibration import calibrate, check_exact
from harness.audit.per_example.caveats import why_unaudited
from harness.audit.per_example.hunt import find_contradiction
from harness.audit.per_example.walk import Effort
from harness.contracts.assessment import Assessment, Bound
from harness.contracts.checks import (
    Checks,
    Keys,
    Likeness,
    Problem,
    ProblemSet,
    Result,
    Stage,
    naming,
)
from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import ABSTAIN, Model
from harness.contracts.splits import Splits, as_float
from harness.contracts.threat import ThreatModel, blob_suites
from harness.contracts.trial import ContractError, Trial
from harness.utils.mapped import map_rows

NO_CONTROLS = (
    "Not audited: too few attacks changed its answer, and the version that made it ran no controls."
)

# Witnesses that are tried, and seconds of processor time: whichever runs out first.
VARIETY, ON_THE_BOARD = (20_000, 45.0), (20_000, 90.0)
PROBLEMS = 40  # among which the first is shared

Paths = list[tuple[Problem, AttackPath]]


@dataclass
class RadiusChecks(Checks[ThreatModel]):
    paths: Paths | None = None  # found once, for all checks

    allows_own_attacks = True

    def easier_suites(self, threat: Keys) -> list[Keys]:
        """Larger, and better separated."""
        return [
            keys
            for n in (150, 1500)
            for keys in blob_suites(threat, kind="clusters", labels=[[n, 0], [0, n]], shape=[32])
        ]

    def certifies_something(self, trial: Trial, model: Model) -> bool:
        claim = trial.certify(model, trial.test, self.threat)
        radius = claim.radius.floor() if self.threat.traits.whole_budgets else claim.radius
        return bool(radius[claim.prediction != ABSTAIN].any())

    def search(self, problems: ProblemSet, after_brute_force: bool) -> bool:
        for problem in () if after_brute_force else problems.suites:
            with naming(problem):
                check_small_witnesses(problem)
        return self._along_paths(problems, check_exact, probabilistic=False)

    def more_checks(self) -> list[Callable[[ProblemSet], str]]:
        return [self.calibration, self.variety]

    def calibration(self, problems: ProblemSet) -> str:
        """Bound the vote at level train.alpha, on fresh draws from train.noise(example). Use no
        point estimate, do not count the draws that chose the class, split alpha over early stops,
        and put into the radius the very noise that was drawn. If nothing is left to chance, the
        basis is "deterministic".
        """
        if self._along_paths(problems, calibrate, probabilistic=True):
            return ""
        trial = problems.suites[0].trial()
        claim = trial.certify(trial.fit(), trial.test, self.threat) if trial.certifies else None
        if not claim or claim.basis != "probabilistic":
            return "the method gives no probabilistic certificate"
        raise ContractError(
            "no attack led from one certified class to another, so its radii cannot be tested. It "
            "must certify two classes on small data: give the class suitable `example` settings"
        )

    def variety(self, problems: ProblemSet) -> str:
        """The certificate claims too much on some data. Derive it for every rival class, for ties
        and duplicates, for any mix of changes, and for all that is derived from the training set.
        """
        if not problems.certifies:
            return "the method gives no certificate of its own"
        stream, whole, tested = Random(0), Effort(*VARIETY), False
        for problem in problems.varied(stream):
            effort = Effort(*(limit / PROBLEMS for limit in VARIETY))
            try:
                found = find_contradiction(problem, effort, stream)
            except Exception:  # it makes no claim on data that it cannot run on
                found = None
            if found:
                with naming(problem):
                    raise ContractError(found)
            tested |= found is not None
            whole.spent += max(effort.spent, effort.visits / 4)
            if whole.used >= 1:
                break
        return "" if tested else "it certified nothing on any of these problems"

    def hunt(self, problem: Problem, share: float, stream: Random) -> str:
        if not problem.certifies:
            return ""
        effort = Effort(*(share * limit for limit in ON_THE_BOARD))
        return find_contradiction(problem, effort, stream) or ""

    def _along_paths(
        self, problems: ProblemSet, check: Callable[[AttackPath], None], probabilistic: bool
    ) -> bool:
        """Whether any path has a certificate of this basis."""
        if self.paths is None:
            self.paths = _find_paths(problems) if problems.certifies else []
        chosen = [each for each in self.paths if each[1].target.probabilistic == probabilistic]
        for problem, path in chosen:
            with naming(problem):
                check(path)
        return bool(chosen)

    def why_untested(self, result: Result) -> str:
        tested = result.table["probed"] & (result.table["certified_radius"] > 0)
        return "" if tested.any() else "Every audited radius is 0."

    def recount(self, stated: Result, data: Splits, alpha: float) -> tuple[Assessment, bool]:
        (record, table), whole = stated, self.threat.traits.whole_budgets
        radius, deterministic = table["certified_radius"], record.verdict.basis == "deterministic"
        inside = table["attacked_radius"] <= radius
        if not whole:  # allow for what float32 may move a boundary by, however small the radius
            sizes = map_rows(lambda rows: as_float(rows).flatten(1).norm(dim=1), data.test.x)
            inside = table["attacked_radius"] < (1 - 1e-3) * radius - 1e-5 * sizes.numpy()
        if deterministic and inside.any():
            raise ValueError("a stored witness lies within its certified radius")
        if record.role != "certifies" and radius.notna().any():
            raise ValueError("it has radii, and declares no certificate")
        limits = AuditLimits(**record.audit)
        audited = table.iloc[audited_positions(limits, len(table))]
        if table["searched"].sum() > audited["searched"].sum():
            raise ValueError("it was audited on other examples than the board's")
        unaudited = _why_unaudited(table, audited, limits)
        if "finding" in table and unaudited and not record.verdict.unaudited:
            raise ValueError("its 'unaudited' is not what its own examples give")
        claims = [f for f in _findings(table) if f.radius >= 0] if "finding" in table else []
        bounds = [Bound(f.radius, min(f.cost, f.control_cost), None, {}).excuse() for f in claims]
        found = Assessment.stated_by(record, table)
        found = replace(found, bounds=bounds, unaudited=found.unaudited or unaudited)
        return found, whole and deterministic

    def sample(self, n_test: int, least: int, stream: Random) -> list[int]:
        return sorted(stream.sample(range(n_test), min(least, n_test)))

    def compare(
        self, stated: Result, again: Result, like: Likeness, alpha: float
    ) -> Iterator[tuple[Stage, str]]:
        claimed = stated.table[np.isin(stated.table["index"], again.table["index"])]
        sampled, whole = (
            again.record.verdict.basis == "probabilistic",
            self.threat.traits.whole_budgets,
        )
        yield Stage.AUDIT, beaten_radii(claimed, again.table, like, alpha if sampled else 0)
        yield Stage.RECOMPUTATION, overclaim(claimed, again.table, like, sampled, whole)


def _find_paths(problems: ProblemSet) -> Paths:
    """Paths to another class, on the two largest problems that have one, and on the widest."""

    def find(among: Iterable[Problem]) -> Iterator[tuple[Problem, AttackPath]]:
        return ((problem, path) for problem in among if (path := AttackPath.find(problem)))

    largest = sorted(problems.suites, key=lambda problem: -len(problem.data.train))
    paths = list(islice(find(largest), 2))
    # With many inputs the classes lie far apart, so a vote can be unanimous.
    widest = max(largest, key=lambda problem: problem.data.train.x.numel())
    if len(paths) == 2 and all(problem is not widest for problem, _ in paths):
        paths += find([widest])
    return paths or list(islice(find(problems.easier()), 1))


def _findings(table: pd.DataFrame) -> list[Finding]:
    """The stored findings, with the claims of the columns that the board reads."""
    return [
        replace(
            Finding(**json.loads(row["finding"])),
            prediction=row["prediction"],
            radius=row["certified_radius"],
        )
        for row in table[table["finding"].notna()].to_dict("records")
    ]


def _why_unaudited(table: pd.DataFrame, audited: pd.DataFrame, limits: AuditLimits) -> str:
    answered = audited[audited["prediction"] != ABSTAIN]
    if "finding" not in table:  # format 1, in which only witnesses show that replays had an effect
        moved = answered["attacked_radius"].notna().sum()
        return "" if 2 * moved >= max(len(answered), 1) else NO_CONTROLS
    if audited["finding"].isna().any():
        raise ValueError("an audited example has no finding")
    return why_unaudited(_findings(audited), torch.tensor(table["prediction"].array), limits)
