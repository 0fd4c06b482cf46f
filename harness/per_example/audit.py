"""The audit of certified radii: it believes neither the certificate nor the attack.

A witness counts once it has been admitted to the threat set and replayed through `fit` and
`predict`. A certificate is refuted by a witness that lies within its radius.
"""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from harness.cache import digest, seed_from
from harness.method import ABSTAIN, Model
from harness.progress import track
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
    cost: float = math.inf  # of the cheapest witness
    witness: dict[str, Any] | None = None
    outcome: int | None = None  # the class that the witness produced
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
    def __init__(
        self,
        trial: Trial,
        model: Model,
        adversary: Adversary[Witness],
        cap: int,
        probabilistic: bool,
    ) -> None:
        self.trial, self.model, self.adversary, self.cap = trial, model, adversary, cap
        self.probabilistic = probabilistic
        self.refits = 0
        self.powerless = False

    @property
    def strict_alpha(self) -> float:
        """One replay's share of the risk of a false accusation. The retrial has half of it."""
        return FALSE_ACCUSATION / 2 / self.cap

    @cached_property
    def strict_model(self) -> Model:
        """For attacks to rehearse on: at the level of a replay, but on other draws."""
        return self.trial.fit(alpha=self.strict_alpha) if self.probabilistic else self.model

    def run(self, findings: list[Finding]) -> None:
        if not findings:
            return
        self._replay_nothing(findings)
        if self.probabilistic:
            points = (self.trial.test[finding.position][None] for finding in findings)
            strict = (int(self.trial.predict(self.strict_model, x)) for x in points)
            self.powerless = all(prediction == ABSTAIN for prediction in strict)
            if self.powerless:  # every replay would abstain, and look like a failed attack
                return
        with suppress(OutOfRefitsError):
            for finding in track([f for f in findings if f.radius >= 0], "probe"):
                self.adversary.probe(finding.position, finding.radius, Attempts(self, finding))
                finding.probed = True
            # In the seeded order and without gaps, so that those searched are a fair sample.
            for finding in track(findings, "attack"):
                if finding.prediction != ABSTAIN:
                    self.adversary.search(finding.position, Attempts(self, finding))
                finding.searched = True

    def replay(self, position: int, witness: Witness) -> int:
        if self.refits >= self.cap:
            raise OutOfRefitsError
        self.refits += 1
        if not self.probabilistic:
            return self.adversary.replay(position, witness)
        # Draws that no attack has seen, so a witness cannot have been fitted to its own test.
        fresh = seed_from(self.trial.train.noise_seed, self.refits)
        return self.adversary.replay(position, witness, noise_seed=fresh, alpha=self.strict_alpha)

    def _replay_nothing(self, findings: list[Finding]) -> None:
        """Without this, a method that is merely flaky would be called unsound."""
        model = self.trial.fit()
        # One at a time, as witnesses are replayed: a prediction may not depend on its batch.
        for finding in track(findings, "reproduce"):
            x = self.trial.test[torch.tensor([finding.position])]
            again = int(self.trial.predict(model, x))
            undecided = self.probabilistic and ABSTAIN in (again, finding.prediction)
            if again != finding.prediction and not undecided:
                raise ContractError(
                    f"not reproducible: with the same data and seed, a prediction of "
                    f"{finding.prediction} became {again}. predict() must agree with certify(), "
                    "whatever the batch, and all randomness must come from train.seed"
                )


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
            outcome = self.audit.replay(finding.position, witness)
            finding.tried[key] = outcome not in (finding.prediction, ABSTAIN)
            if finding.tried[key] and cost < finding.cost:
                finding.cost, finding.outcome = cost, outcome
                finding.witness = {name: values.tolist() for name, values in content.items()}
        return finding.tried[key]
