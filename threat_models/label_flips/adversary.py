"""The audit's side of label flips: a witness is a ranked list, and shrinking takes a prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from harness import Adversary, Attempts, ContractError, Data, Target
from harness.threat_models.label_flips.flips import Flips
from harness.threat_models.label_flips.surrogate import Surrogate


class LabelFlipper(Adversary[Flips]):
    def attack(self, target: Target) -> list[Flips]:
        return self._surrogate.rankings(target.x, target.prediction)

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self.trial.train)

    def controls(self, target: Target) -> Iterator[Flips]:
        """Every label moves to the next class; or all to one class, which turns any learner."""
        y, n_classes = target.train.y, target.train.n_classes
        every = torch.arange(len(y), device=y.device)
        yield Flips(every, (y + 1) % n_classes)
        yield Flips(every, torch.full_like(y, (target.prediction + 1) % n_classes))

    def validate(self, witness: Flips) -> Flips:
        train = self.trial.train
        index, label = (
            torch.as_tensor(v, device=train.y.device) for v in (witness.index, witness.label)
        )
        if index.ndim != 1 or index.shape != label.shape or len(index.unique()) < len(index):
            raise ContractError("attack() must give one label each to distinct examples")
        for values, end in ((index, len(train.y)), (label, train.n_classes)):
            if ((values < 0) | (values >= end) | (values != values.long())).any():
                raise ContractError("attack() gave an example or a class that does not exist")
        return Flips(index.long(), label.long(), witness.enough and int(witness.enough))

    def content(self, witness: Flips) -> dict[str, Tensor]:
        changed = self.trial.train.y[witness.index] != witness.label
        return {"index": witness.index[changed], "label": witness.label[changed]}

    def cost(self, witness: Flips) -> float:
        return len(self.content(witness)["index"])

    def shrink(self, witness: Flips, budget: float) -> Flips:
        return Flips(**self.content(witness), enough=None).first(int(budget))

    def apply(self, witness: Flips, train: Data, x: Tensor) -> tuple[Data, Tensor]:
        return replace(train, y=witness.applied_to(train.y)), x

    def search(self, target: Target, candidates: Sequence[Flips], attempt: Attempts[Flips]) -> None:
        for flips in candidates:
            if flips.enough and flips.enough < attempt.cheapest:
                attempt(flips.first(flips.enough))
            self.bisect(flips, attempt)
