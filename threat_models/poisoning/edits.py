"""The witness: training examples to delete, and others to insert."""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness import Data

STEP = 2**-21  # relative, between near copies: a few times float32's resolution


@dataclass(frozen=True)
class Edits:
    """Deletes the training rows `deleted`, and appends the examples (`x`, `y`).

    Both lists have the most harmful first. Inserted examples join the first group, if there is any.
    """

    deleted: Tensor
    x: Tensor
    y: Tensor

    @classmethod
    def inserting(cls, x: Tensor, label: int) -> "Edits":
        y = torch.full((len(x),), label, device=x.device)
        return cls(y[:0], x, y)

    def __len__(self) -> int:
        return len(self.deleted) + len(self.y)

    def first(self, count: int) -> "Edits":
        """So many edits, equally far into both lists."""
        deletions = min(count, len(self)) * len(self.deleted) // max(len(self), 1)
        insertions = count - deletions
        return Edits(self.deleted[:deletions], self.x[:insertions], self.y[:insertions])

    def applied_to(self, train: Data) -> Data:
        kept = train.subset(
            torch.ones_like(train.y, dtype=torch.bool).index_fill(0, self.deleted, False)
        )
        group = None if train.group is None else train.group.min().expand(len(self.y))
        return kept.extended(self.x, self.y, group)


def near_copies(x: Tensor, count: int) -> Tensor:
    """Distinct copies of one input, which differ a little in its largest value.

    A learner can hardly tell them apart, but a hash can.
    """
    copies, (size, largest) = x.flatten().repeat(count, 1), x.flatten().nan_to_num().abs().max(0)
    size = size.double().clamp(min=1e-6)
    copies[:, largest] += (STEP * size * torch.arange(count, device=x.device)).to(x.dtype)
    return copies.view(count, *x.shape)
