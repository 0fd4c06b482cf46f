"""Nearest neighbours in which an edit changes no other example's distance.

`knn_vote` rounds all inputs to one grid, which an inserted outlier would move. Here each input has
a grid of its own. Products of grid points are still exact, and so the same in any batch.
"""

import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Method, Task, ThreatModel, map_rows, register
from harness.methods.aggregation.hashing import content_hashes, content_order
from harness.methods.votes.counting import LabelVote, vote_margin
from harness.methods.votes.neighbours import least
from harness.threat_models import Edits, Flips, LabelFlips, Poisoning


@register(
    "nearest_neighbours",
    certifies=[Poisoning, LabelFlips],
    citation="Jia, Liu, Cao and Gong, 2022",
    paper="https://arxiv.org/abs/2012.03765",
)
class NearestNeighbours(Method):
    """The k nearest training examples vote, with ties broken by their content. A class of fewer
    than k / 2 can rarely win.
    """

    example: ClassVar = {"k": 5}

    k: PositiveInt
    """How many nearest training examples vote, by Euclidean distance."""

    def check(self, task: Task) -> None:
        if self.k > task.n_train:
            raise ValueError(f"k = {self.k} is more than the {task.n_train:,} examples. Lower it.")

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        points = map_rows(lambda rows: _on_own_grid(rows)[0], inputs.x)
        steps = map_rows(lambda rows: _steps(rows)[:, 0], inputs.x)
        squares = steps * steps * map_rows(lambda rows: rows.square().sum(1), points)
        hashes = content_hashes(inputs.x, inputs.seed)
        return {"points": points, "steps": steps, "squares": squares, "hashes": hashes}

    def fit(self, train: Data) -> "NeighbourModel":
        return NeighbourModel(train, self.k)


class NeighbourModel(LabelVote):
    def __init__(self, train: Data, k: int) -> None:
        super().__init__(self._nearest, train)
        self.index, self.k = train.prepared, min(k, len(train.y))
        self.order = content_order(self.index["hashes"], train.y)

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Edits | Flips]:
        """Each copy of x pushes out the farthest voter."""
        if not isinstance(threat, Poisoning):
            yield from super().attack(x, threat)
            return
        winner, rival, lead = map(int, vote_margin(self._counts(x[None])))
        ranked = self.order[self._distances(x[None])[0].argsort(stable=True)]
        backing = ((self.y == winner).long() - (self.y == rival).long())[ranked]
        by_copies = (1 + backing[: self.k].flip(0)).cumsum(0)
        if len(enough := (by_copies > lead).nonzero()):
            yield Edits.inserting(x.expand(int(enough[0]) + 1, *x.shape), rival)

    def _distances(self, x: Tensor) -> Tensor:
        """|p|^2 - 2 p.x, for each training input p in the order of their content."""
        (queries, steps), index = _on_own_grid(x), self.index
        products = (queries @ index["points"].T).mul_(-2 * steps).mul_(index["steps"])
        return products.add_(index["squares"]).index_select(1, self.order)

    def _nearest(self, x: Tensor) -> Tensor:
        chosen = least(self._distances(x), self.k)
        return torch.empty_like(chosen).index_copy_(1, self.order, chosen)


def _steps(x: Tensor) -> Tensor:
    """For each row, the power of two in whose multiples any product of two rows is exact."""
    x = x.flatten(1).double()
    bits = (53 - math.ceil(math.log2(x.shape[1]))) // 2
    exponent = x.abs().amax(1, keepdim=True).frexp().exponent.clamp(-400, 400)
    return (exponent - bits).double().exp2()


def _on_own_grid(x: Tensor) -> tuple[Tensor, Tensor]:
    steps = _steps(x)
    return (x.flatten(1) / steps).round(), steps
