"""Searching for flips: take rankings, and bisect on how many of each to apply."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from harness.method import Model
from harness.per_example import Adversary, Attempts
from harness.threat import ThreatModel
from harness.threat_models.label_flips.flips import Flips
from harness.threat_models.label_flips.surrogate import Surrogate
from harness.trial import ContractError, Trial


class LabelFlipper(Adversary[Flips]):
    def __init__(self, trial: Trial, model: Model, threat: ThreatModel) -> None:
        self.trial, self.model, self.threat = trial, model, threat

    def probe(self, position: int, radius: float, attempt: Attempts[Flips]) -> None:
        if radius >= 1:
            rankings = self._rankings(position, attempt.prediction)
            any(attempt(flips.first(int(radius))) for flips in rankings)

    def search(self, position: int, attempt: Attempts[Flips]) -> None:
        for flips in self._rankings(position, attempt.prediction):
            if flips.enough and flips.enough < attempt.cheapest:
                attempt(flips.first(flips.enough))
            # Success is not monotone in the count, so this finds a cheap witness, not the cheapest.
            fails, works = 0, int(min(len(flips), attempt.cheapest - 1))
            if works and attempt(flips.first(works)):
                while works - fails > 1:
                    # Radii are mostly far below n, so narrow down their magnitude first.
                    count = max(math.isqrt((fails + 1) * works), fails + 1)
                    if attempt(flips.first(count)):
                        works = count
                    else:
                        fails = count

    def admit(self, witness: Flips) -> tuple[float, dict[str, Tensor]]:
        changed = self.trial.train.y[witness.index] != witness.label
        content = {"index": witness.index[changed], "label": witness.label[changed]}
        return int(changed.sum()), content

    def replay(self, position: int, witness: Flips, **changes: Any) -> int:
        model = self.trial.fit(y=witness.applied_to(self.trial.train.y), keeps=False, **changes)
        return int(self.trial.predict(model, self.trial.test[position : position + 1]))

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self.trial.train)

    def _rankings(self, position: int, prediction: int) -> list[Flips]:
        x = self.trial.test[position]
        own = map(self._well_formed, self.trial.attack(self.model, x, self.threat))
        return [*own, *self._surrogate.rankings(x, prediction)]

    def _well_formed(self, flips: Flips) -> Flips:
        train = self.trial.train
        index, label = (
            torch.as_tensor(v, device=train.y.device) for v in (flips.index, flips.label)
        )
        if index.ndim != 1 or index.shape != label.shape or len(index.unique()) < len(index):
            raise ContractError("attack() must give one label each to distinct examples")
        for values, end in ((index, len(train.y)), (label, train.n_classes)):
            if ((values < 0) | (values >= end) | (values != values.long())).any():
                raise ContractError("attack() gave an example or a class that does not exist")
        return Flips(index.long(), label.long(), flips.enough and int(flips.enough))
