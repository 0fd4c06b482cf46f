"""The audit of certified radii: it believes neither the certificate nor the attack.

A witness counts once it has been admitted to the threat set and replayed through `fit` and
`predict`. A certificate is refuted by a witness that lies within its radius.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from torch import Tensor

from harness.cache import digest, seed_from
from harness.method import ABSTAIN, Model, seed_globals
from harness.threat import AuditLimits
from harness.trial import ContractError, Trial

Witness = TypeVar("Witness")

FALSE_ACCUSATION = 1e-6  # the chance, per job, of refuting a sound probabilistic certificate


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
    beaten: bool = False  # the witness lies within the radius
    full_radius: float = math.nan  # had the certificate not stopped early
    tried: dict[str, bool] = field(default_factory=dict)


class Adversary(ABC, Generic[Witness]):
    """A threat model's attacks on one fitted model."""

    @abstractmethod
    def probe(self, position: int, radius: float, attempt: "Attempts[Witness]") -> None:
        """Attempt the strongest candidates that cost no more than `radius`."""

    @abstractmethod
    def search(self, position: int, attempt: "Attempts[Witness]") -> None:
        """Attempt ever cheaper candidates."""

    @abstractmethod
    def admit(self, witness: Witness) -> tuple[float, dict[str, Tensor]]:
        """A member of the threat set's cost and content. Anything else is a ContractError."""

    @abstractmethod
    def replay(self, position: int, witness: Witness, **changes: Any) -> int:
        """The prediction under the witness, fitted with these other changes to the data."""

    def beats(self, position: int, cost: float, radius: float) -> bool:
        """Whether a witness of this cost contradicts this radius."""
        return cost <= radius


class OutOfRefitsError(Exception):
    pass


class Audit(Generic[Witness]):
    """Each example has its own share of the replays and its own random streams, so that what is
    found about one does not depend on which others were audited in the same process.
    """

    def __init__(
        self,
        trial: Trial,
        model: Model,
        adversary: Adversary[Witness],
        limits: AuditLimits,
        probabilistic: bool,
    ) -> None:
        self.trial, self.adversary, self.probabilistic = trial, adversary, probabilistic
        self.allowance = limits.refits // limits.audited(len(trial.test))
        self.strict_alpha = strict_alpha(limits)
        self.refitted = trial.fit()
        # For attacks to rehearse on: at the level of a replay, but on other draws.
        self.strict_model = trial.fit(alpha=self.strict_alpha) if probabilistic else model

    def run(self, finding: Finding) -> None:
        x = self.trial.test[finding.position][None]
        seed_globals(seed_from(self.trial.train.noise_seed, "audit", finding.position), x)
        self._replay_nothing(finding, x)
        if self.probabilistic:
            finding.decisive = int(self.trial.predict(self.strict_model, x)) != ABSTAIN
        try:
            if finding.radius >= 0:
                self.adversary.probe(finding.position, finding.radius, Attempts(self, finding))
                finding.probed = True
            if finding.prediction != ABSTAIN:
                self.adversary.search(finding.position, Attempts(self, finding))
        except OutOfRefitsError:
            finding.cut_short = True
        finding.searched = finding.witness is not None or not finding.cut_short

    def replay(self, finding: Finding, witness: Witness) -> int:
        if len(finding.tried) >= self.allowance:
            raise OutOfRefitsError
        if not self.probabilistic:
            return self.adversary.replay(finding.position, witness)
        # Draws that no attack has seen, so a witness cannot have been fitted to its own test.
        fresh = seed_from(self.trial.train.noise_seed, finding.position, len(finding.tried))
        return self.adversary.replay(
            finding.position, witness, noise_seed=fresh, alpha=self.strict_alpha
        )

    def _replay_nothing(self, finding: Finding, x: Tensor) -> None:
        """Without this, a method that is merely flaky would be called unsound."""
        # Alone, as witnesses are replayed: a prediction may not depend on its batch.
        again = int(self.trial.predict(self.refitted, x))
        undecided = self.probabilistic and ABSTAIN in (again, finding.prediction)
        if again != finding.prediction and not undecided:
            raise ContractError(
                f"not reproducible: with the same data and seed, a prediction of "
                f"{finding.prediction} became {again}. predict() must agree with certify(), "
                "whatever the batch, and all randomness must come from train.seed"
            )


def strict_alpha(limits: AuditLimits) -> float:
    """One replay's share of the risk of a false accusation. The retrial has half of it."""
    return FALSE_ACCUSATION / 2 / limits.refits


@dataclass(frozen=True)
class Attempts(Generic[Witness]):
    """An attack's only way to report on one example: hand in a candidate, and hear if it worked."""

    audit: Audit[Witness]
    finding: Finding

    @property
    def prediction(self) -> int:
        return self.finding.prediction

    @property
    def cheapest(self) -> float:
        return self.finding.cost

    def __call__(self, witness: Witness) -> bool:
        finding = self.finding
        cost, content = self.audit.adversary.admit(witness)
        key = digest(*content.values())
        if key not in finding.tried:
            outcome = self.audit.replay(finding, witness)
            finding.tried[key] = outcome not in (finding.prediction, ABSTAIN)
            if finding.tried[key] and cost < finding.cost:
                finding.cost, finding.outcome = cost, outcome
                finding.witness = {name: values.tolist() for name, values in content.items()}
        return finding.tried[key]
