"""Attacks one example's certified radius. A witness counts only once it has been replayed."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from harness.audit.assessment import Bound
from harness.audit.per_example.adversary import Adversary, Target
from harness.audit.verdict import FALSE_ACCUSATION
from harness.contracts.method import ABSTAIN, Model, seed_globals
from harness.contracts.threat import AuditLimits
from harness.contracts.trial import ContractError
from harness.utils.cache import digest, seed_from


@dataclass
class Finding:
    """What the audit has learned about one example."""

    position: int  # in the trial's test inputs
    prediction: int
    radius: float  # NaN where nothing is claimed
    probed: bool = False
    searched: bool = False
    cut_short: bool = False  # its share of the replays ran out
    decisive: bool = True  # the model answers here, at the level of a replay
    cost: float = math.inf  # of the cheapest witness
    witness: dict[str, Any] | None = None
    outcome: int | None = None  # the class that the witness produced
    full_radius: float = math.nan  # had the certificate not stopped early
    tried: dict[str, bool] = field(default_factory=dict)


class OutOfRefitsError(Exception):
    pass


def strict_alpha(limits: AuditLimits) -> float:
    """One replay's share of the risk of a false accusation. `recertify.py` has the other half."""
    return FALSE_ACCUSATION / 2 / limits.refits


def bracket(adversary: Adversary[Any], whole: bool, finding: Finding, radius: float) -> Bound:
    """The least cost that a radius allows a witness, against that of the cheapest one found."""
    slack = adversary.rounding(adversary.trial.test[finding.position], radius)
    return Bound(None if math.isnan(radius) else radius + whole, finding.cost, None, {}, slack)


class Replayer:
    """Runs the attacks on one example after another.

    Each has its own share of the replays and its own random streams, so that what is found about
    one does not depend on which others were audited in the same process.
    """

    def __init__(self, adversary: Adversary[Any], probabilistic: bool) -> None:
        self.adversary, self.trial, self.probabilistic = adversary, adversary.trial, probabilistic
        limits = adversary.limits
        self.allowance = limits.refits // limits.audited(len(self.trial.test))
        self.alpha = strict_alpha(limits)
        self.refitted = self.trial.fit()
        self.strict_model = self.trial.fit(alpha=self.alpha) if probabilistic else adversary.model

    def run(self, finding: Finding) -> None:
        adversary, trial, x = self.adversary, self.trial, self.trial.test[finding.position]
        seed_globals(seed_from(trial.train.noise_seed, "audit", finding.position), x)
        self._check_reproducible(finding, x)
        models = adversary.model, self.strict_model
        target = Target(x, finding.prediction, self.probabilistic, trial, *models)
        if self.probabilistic:
            finding.decisive = int(target.predict(x[None], strict=True)) != ABSTAIN
        try:
            if finding.prediction != ABSTAIN:
                self._attack(target, finding)
        except OutOfRefitsError:
            finding.cut_short = True
        finding.searched = finding.witness is not None or not finding.cut_short

    def _attack(self, target: Target, finding: Finding) -> None:
        adversary, attempt = self.adversary, Attempt(self, target, finding)
        generic = list(adversary.attack(target))
        own = self.trial.attack(adversary.model, target.x, adversary.threat)
        candidates = list(map(adversary.validate, [*own, *generic]))
        if finding.radius >= 0:
            # Just inside the claim, where a false one is plainest and a prediction abstains least.
            inside = finding.radius - 2 * adversary.rounding(target.x, finding.radius)
            if inside > 0:
                any(attempt(adversary.shrink(witness, inside)) for witness in candidates)
            finding.probed = True
        adversary.search(target, candidates, attempt)

    def replay(self, finding: Finding, witness: Any) -> int:
        """The model's answer under the witness, after a new fit if the training data changed."""
        trial = self.trial
        if len(finding.tried) >= self.allowance:
            raise OutOfRefitsError
        train, x = self.adversary.apply(witness, trial.train, trial.test[finding.position])
        # Draws that no attack has seen, so a witness cannot have been fitted to its own test.
        fresh = seed_from(trial.train.noise_seed, finding.position, len(finding.tried))
        if train is trial.train:
            model = self._judge
            if self.probabilistic:
                seed_globals(fresh, x)  # for a model that just calls torch.randn
        else:
            if self.probabilistic:
                train = replace(train, noise_seed=fresh, alpha=self.alpha)
            changes = {name: value for name, value in vars(train).items() if name != "prepared"}
            model = trial.fit(**changes | {"keeps": False})
        return int(trial.predict(model, x[None]))

    @cached_property
    def _judge(self) -> Model:
        """One fit serves every witness that leaves the training data alone."""
        if not self.probabilistic:
            return self.adversary.model
        fresh = seed_from("judge", self.trial.train.noise_seed)
        return self.trial.fit(alpha=self.alpha, noise_seed=fresh)

    def _check_reproducible(self, finding: Finding, x: Tensor) -> None:
        """Fails a method that answers differently on a second fit, so it is not called unsound."""
        # Alone, as witnesses are replayed: a prediction may not depend on its batch.
        again = int(self.trial.predict(self.refitted, x[None]))
        undecided = self.probabilistic and ABSTAIN in (again, finding.prediction)
        if again != finding.prediction and not undecided:
            raise ContractError(
                f"not reproducible: with the same data and seed, a prediction of "
                f"{finding.prediction} became {again}. predict() must agree with certify(), "
                "whatever the batch, and all randomness must come from train.seed"
            )


@dataclass(frozen=True)
class Attempt:
    """Validates and replays witnesses against one example, and keeps the cheapest that works."""

    replayer: Replayer
    target: Target
    finding: Finding

    @property
    def cheapest(self) -> float:
        return self.finding.cost

    def __call__(self, witness: Any) -> bool:
        finding, adversary = self.finding, self.replayer.adversary
        witness = adversary.validate(witness)
        cost, content = adversary.cost(witness), adversary.content(witness)
        key = digest(*content.values())
        if key not in finding.tried:
            outcome = self.replayer.replay(finding, witness)
            finding.tried[key] = bool(self.target.changed(torch.tensor(outcome)))
            if finding.tried[key] and cost < finding.cost:
                finding.cost, finding.outcome = cost, outcome
                finding.witness = {name: values.tolist() for name, values in content.items()}
        return finding.tried[key]
