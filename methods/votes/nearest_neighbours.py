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
from torch.nn.functional import pad

from harness import Certificate, Data, Inputs, Method, Task, ThreatModel, map_rows, register
from harness.methods.aggregation.hashing import content_hashes, content_order
from harness.methods.blocks import per_pass, per_product
from harness.methods.votes.counting import LabelVote
from harness.methods.votes.neighbours import least, marked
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
        self.index, self.k = train.prepared, k
        self.order = content_order(self.index["hashes"], train.y)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        if not isinstance(threat, Poisoning):
            return super().certify(x, threat)
        winners, radii = [], []
        for block in x.split(per_product(len(self.y), x)):
            for nearest in self._ranked(block).split(per_pass(2 * self.k * self.n_classes, x)):
                winner, costs = self._costs(nearest)
                winners.append(winner)
                radii.append(costs.flatten(1).amin(1) - 1)
        return Certificate(torch.cat(winners), torch.cat(radii))

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Edits | Flips]:
        """Deletes the winner's nearest voters, and inserts copies of x that push others out."""
        if not isinstance(threat, Poisoning):
            yield from super().attack(x, threat)
            return
        [nearest] = self._ranked(x[None])
        winner, [costs] = self._costs(nearest[None])
        rival, kept = divmod(int(costs.argmin()), costs.shape[1])
        deletions = (int(costs.min()) + kept - self.k) // 2
        inserted = Edits.inserting(x.expand(int(costs.min()) - deletions, *x.shape), rival)
        yield Edits(nearest[self.y[nearest] == winner][:deletions], inserted.x, inserted.y)

    def _costs(self, nearest: Tensor) -> tuple[Tensor, Tensor]:
        """The winner, and the edits that each class needs if the m nearest are to be the voters.

        After a insertions and d deletions among the voters, these are what is left of the m =
        k - a + d nearest, whose lead L(m) has fallen by at most a + d. So a + d is at least L(m)
        and |m - k|, and as even or odd as m - k. The shape is (rows, classes, m from 0 to 2k).
        """
        classes = torch.arange(self.n_classes, device=nearest.device)[:, None]
        votes = pad(self.y[nearest][:, None] == classes, (1, 2 * self.k - nearest.shape[1]))
        counts = votes.cumsum(2, dtype=torch.int32)
        winner = counts[..., self.k].argmax(1)[:, None, None]
        leads = counts.take_along_dim(winner, 1) - counts + (classes > winner)
        moved = torch.arange(-self.k, self.k + 1, dtype=torch.int32, device=leads.device).abs()
        costs = moved + ((leads - moved).clamp_(min=0).add_(1) & ~1)
        return winner[:, 0, 0], costs.masked_fill_(classes == winner, 2 * self.k + 2)

    def _ranked(self, x: Tensor) -> Tensor:
        """For each input, the 2k nearest training rows in order, or all of them."""
        distances, count = self._distances(x), min(2 * self.k, len(self.y))
        near = marked(least(distances, count), count).sort().values
        return self.order[near.gather(1, distances.gather(1, near).argsort(stable=True))]

    def _distances(self, x: Tensor) -> Tensor:
        """|p|^2 - 2 p.x, for each training input p in the order of their content."""
        (queries, steps), index = _on_own_grid(x), self.index
        products = (queries @ index["points"].T).mul_(-2 * steps).mul_(index["steps"])
        return products.add_(index["squares"]).index_select(1, self.order)

    def _nearest(self, x: Tensor) -> Tensor:
        chosen = least(self._distances(x), min(self.k, len(self.y)))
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
