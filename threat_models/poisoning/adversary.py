"""The audit's side of poisoning. These attacks need only `fit` and `predict`."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness import Adversary, Attempts, ContractError, Data, Stride, Target
from harness.threat_models.poisoning.edits import Edits, near_copies
from harness.threat_models.poisoning.steps import STRETCH, poisoning_steps

NEAR = 0.1  # the share of the other classes' examples that choose the rival
MIXES = (1, 3, 1 / 3)  # insertions for each deletion
OUTLIERS = 256  # at most
FAR = 3  # an outlier's length, over the length of the whole centred training set


class Poisoner(Adversary[Edits]):
    def attack(self, target: Target) -> Iterator[Edits]:
        train, x = target.train, target.x
        nearest = self._nearest(x)
        rival = self._rival(target, nearest)
        copies = Edits.inserting(near_copies(x, len(train.y) + 1), rival)
        yield copies
        yield Edits.inserting(STRETCH * copies.x, rival)
        # Half of the data stays, as a method may need that much.
        own = nearest[train.y[nearest] == target.prediction][: len(train.y) // 2]
        yield Edits(own, copies.x[:0], copies.y[:0])
        for ratio in MIXES:
            count = min(len(own), int(len(copies) / ratio))
            yield Edits(own[:count], copies.x[: int(ratio * count)], copies.y[: int(ratio * count)])
        yield Edits.inserting(self._outliers, rival)

    def controls(self, target: Target) -> Iterator[Edits]:
        """The predicted class, and then every example, is replaced by copies with another label."""
        train, rival = target.train, (target.prediction + 1) % target.train.n_classes
        for chosen in (train.y == target.prediction, train.y != rival):
            rows = chosen.nonzero()[:, 0]
            yield Edits(rows, train.x[rows], torch.full_like(rows, rival))

    def steps(self, stride: Stride[Edits]) -> Iterator[Edits]:
        return poisoning_steps(stride, self._nearest(stride.target.x), self._deviation)

    def distance(self, one: Edits, other: Edits) -> float:
        """Equal insertions count once if they stand at the same place, as along a walk."""
        both = min(len(one.y), len(other.y))
        same = (one.x[:both] == other.x[:both]).flatten(1).all(1) & (one.y[:both] == other.y[:both])
        shared = same.sum() + torch.isin(one.deleted, other.deleted).sum()
        return len(one) + len(other) - 2 * int(shared)

    def validate(self, witness: Edits) -> Edits:
        train = self.trial.train
        deleted, y = (
            torch.as_tensor(v, device=train.y.device) for v in (witness.deleted, witness.y)
        )
        x = torch.as_tensor(witness.x).detach().to(train.x)
        if deleted.ndim != 1 or len(deleted.unique()) < len(deleted):
            raise ContractError("attack() must delete distinct examples")
        finite = x.isfinite().all() or (train.x.isnan().any() and not x.isinf().any())  # or missing
        if y.ndim != 1 or x.shape != (len(y), *train.x.shape[1:]) or not finite:
            shape = tuple(train.x.shape[1:])
            raise ContractError(
                f"attack() must insert finite inputs of shape {shape}, each with a label"
            )
        for values, end in ((deleted, len(train.y)), (y, train.n_classes)):
            if ((values < 0) | (values >= end) | (values != values.long())).any():
                raise ContractError("attack() gave an example or a class that does not exist")
        if len(deleted) == len(train.y) and not len(y):
            deleted = deleted[:-1]  # nothing can be fitted on no data
        return Edits(deleted.long(), x, y.long())

    def cost(self, witness: Edits) -> float:
        return len(witness)

    def shrink(self, witness: Edits, budget: float) -> Edits:
        return witness.first(int(budget))

    def apply(self, witness: Edits, train: Data, x: Tensor) -> tuple[Data, Tensor]:
        return witness.applied_to(train), x

    def content(self, witness: Edits) -> dict[str, Tensor]:
        """Inserted inputs are mostly alike, so each is stored where it differs from the last."""
        x = witness.x.flatten(1)
        changed = (x != torch.cat([torch.zeros_like(x[:1]), x[:-1]])).flatten().nonzero()[:, 0]
        inputs = {"changed": changed, "value": x.flatten()[changed]}
        return {"deleted": witness.deleted, "label": witness.y, **inputs}

    def restore(self, content: dict[str, Tensor]) -> Edits:
        shape, y = self.trial.train.x.shape[1:], content["label"]
        values = torch.cat([content["value"].new_zeros(1), content["value"]])
        latest = torch.zeros(len(y), shape.numel(), dtype=torch.long, device=y.device)
        latest.view(-1)[content["changed"].long()] = torch.arange(1, len(values), device=y.device)
        return Edits(content["deleted"], values[latest.cummax(0).values].view(len(y), *shape), y)

    def search(self, target: Target, candidates: Sequence[Edits], attempt: Attempts[Edits]) -> None:
        for witness in candidates:
            # A method's own witness is likely the shortest already, which two replays show.
            if not attempt.built_in and len(witness) < attempt.cheapest and not attempt(witness):
                continue
            self.bisect(witness, attempt)

    def _nearest(self, x: Tensor) -> Tensor:
        distances = torch.cdist(x.reshape(1, -1).nan_to_num(), self._inputs.to(x))[0]
        return distances.argsort(stable=True)

    def _rival(self, target: Target, nearest: Tensor) -> int:
        labels = target.train.y[nearest]
        if not len(others := labels[labels != target.prediction]):
            return (target.prediction + 1) % target.train.n_classes
        return int(others[: math.ceil(NEAR * len(others))].bincount().argmax())

    @cached_property
    def _inputs(self) -> Tensor:
        """Flat, and with 0 in any missing cell."""
        return self.trial.train.x.flatten(1).nan_to_num()

    @cached_property
    def _deviation(self) -> float:
        return float(self._inputs[:1000].std().nan_to_num()) or 1

    @cached_property
    def _outliers(self) -> Tensor:
        """Each takes over one principal axis or one cluster, and moves every mean and scale.

        They lie in directions in which the class means do not differ, if there are any.
        """
        train = self.trial.train
        x, mean = self._inputs, self._inputs.mean(0)
        shape = min(len(mean), OUTLIERS), len(mean)
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu").to(x)
        if train.n_classes <= len(mean):
            sums = x.new_zeros(train.n_classes, len(mean)).index_add_(0, train.y, x - mean)
            useful = torch.linalg.qr(sums[1:].T).Q  # the first sum follows from the others
            noise -= noise @ useful @ useful.T
        length = FAR * (float((x - mean).norm()) or 1)
        return (mean + length * normalize(noise)).view(-1, *train.x.shape[1:])
