"""The witness: a list of changed labels."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Flips:
    """Training example `index[j]` gets `label[j]`, the most harmful first.

    The audit looks for the shortest prefix that changes the prediction, starting from `enough`
    if the attack has a guess.
    """

    index: Tensor
    label: Tensor
    enough: int | None = None

    def __len__(self) -> int:
        return len(self.index)

    def first(self, count: int) -> "Flips":
        return Flips(self.index[:count], self.label[:count])

    def applied_to(self, y: Tensor) -> Tensor:
        return y.index_put((self.index.to(y.device),), self.label.to(y.device))

    @classmethod
    def ranked(cls, weights: Tensor, y: Tensor, winner: int, rival: int) -> "Flips":
        """The best flips towards `rival` where class c scores s_c = sum_i weights_i [y_i = c].

        With u_i = [y_i = winner] - [y_i = rival], relabelling i (as the rival if its weight is
        positive, else as the winner) cuts the margin by |weights_i| + weights_i u_i.
        """
        signed = weights * ((y == winner).to(weights.dtype) - (y == rival).to(weights.dtype))
        gains, order = (weights.abs() + signed).sort(descending=True, stable=True)
        useful, safe = torch.stack([gains > 0, gains.cumsum(0) <= signed.sum()]).sum(1).tolist()
        index = order[:useful]
        return cls(index, torch.where(weights[index] > 0, rival, winner), min(safe + 1, useful))
