"""Brute force for threats on the training data: many training sets, held against each other."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.audit.verdict import FALSE_ACCUSATION
from harness.contracts.method import ABSTAIN, Certificate
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import Trial

STRICT = FALSE_ACCUSATION / 1e5  # the alpha of each of some thousands of answers

Code = tuple[int, ...]


class TrainingSets:
    """Every training set that is visited is both certified, and an attack on all the others.

    A set is named by a tuple, so that going from one to another costs the places where they differ.
    """

    def __init__(
        self,
        trial: Trial,
        threat: ThreatModel,
        changes: Callable[[Code], dict[str, Any]],  # to the trial's training data
        describe: Callable[[Tensor], str],
    ) -> None:
        self.trial, self.threat, self.changes, self.describe = trial, threat, changes, describe
        self.claims, self.outcomes = dict[Code, Certificate](), dict[Code, Tensor]()

    def predict(self, code: Code) -> Tensor:
        """Visits a training set, and returns the answers on the trial's test inputs."""
        if code not in self.outcomes:
            trial = self.trial
            model = trial.fit(**self.changes(code), keeps=False, alpha=STRICT)
            self.claims[code] = trial.certify(model, trial.test, self.threat)
            self.outcomes[code] = trial.predict(model, trial.test)
        return self.outcomes[code]

    def contradiction(self, units: str) -> str:
        """Describes a certificate that another visited set disproves, if there is one."""
        codes, claims = torch.tensor(list(self.claims)), self.claims.values()
        outcomes = torch.stack(list(self.outcomes.values()))
        certified = torch.stack([claim.prediction for claim in claims])
        radii = torch.stack([claim.radius.floor() for claim in claims])
        for code, claim in zip(codes, claims, strict=True):
            costs, own = (codes != code).sum(1, keepdim=True), claim.prediction
            counts = (outcomes != ABSTAIN) | (claim.basis == "deterministic")
            beaten = counts & (outcomes != own) & (costs <= claim.radius)
            # Some training set lies within both radii, and it cannot have both classes.
            rivals = (certified != own) & (certified != ABSTAIN)
            overlaps = rivals & (costs <= claim.radius.floor() + radii)
            for found in (beaten, overlaps):
                for other, example in (found & (own != ABSTAIN)).nonzero().tolist():
                    answer = int(outcomes[other, example])
                    then = "abstains" if answer == ABSTAIN else f"is class {answer}"
                    if found is overlaps:
                        rival, radius = int(certified[other, example]), float(radii[other, example])
                        then = f"is certified as class {rival} against {radius:g}"
                    return (
                        f"with {self.describe(code)}, test example {example} is certified as class "
                        f"{int(own[example])} against {float(claim.radius[example]):g} {units}, "
                        f"but {int(costs[other])} {units} away, with "
                        f"{self.describe(codes[other])}, it {then}"
                    )
        return ""
