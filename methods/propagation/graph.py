"""A network as a list of affine steps and ReLUs, which is the form that bounds work on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]  # on a batch
Interval = tuple[Tensor, Tensor]

VALUES = 2**22  # of one layer, in a block of rows


@dataclass(frozen=True)
class Term:
    """A linear function of an earlier node."""

    source: int
    linear: Function
    absolute: Function | None = None  # with the sizes of its coefficients, if some are negative
    transposed: Function | None = None  # if that is quicker than by autograd


@dataclass(frozen=True)
class Node:
    """The sum of its terms and its bias, or the ReLU of an earlier node. Node 0 is the input."""

    shape: tuple[int, ...]  # of one example
    terms: tuple[Term, ...] = ()
    bias: Tensor | float = 0
    relu_of: int | None = None
    maximum_of: tuple[int, int] | None = None  # it equals the larger of these two nodes

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()

    def linear(self, values: dict[int, Tensor] | list[Tensor]) -> Tensor:
        return _total(term.linear(values[term.source]) for term in self.terms)


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]  # each after those that it reads; the last gives the scores
    like: Tensor  # has the type and the device of the weights

    def values(self, x: Tensor) -> list[Tensor]:
        values = [x.to(self.like.dtype).reshape(len(x), *self.nodes[0].shape)]
        for node in self.nodes[1:]:
            affine = node.relu_of is None
            values.append(
                node.linear(values) + node.bias if affine else values[node.relu_of or 0].relu()
            )
        return values

    def __call__(self, x: Tensor) -> Tensor:
        return self.values(x)[-1]

    def transposed(self, term: Term, rows: Tensor) -> Tensor:
        """Turns coefficients on a term's output into coefficients on its source."""
        shape = self.nodes[term.source].shape
        if term.transposed:
            return term.transposed(rows).reshape(len(rows), *shape)
        pulled: Tensor = torch.func.vjp(term.linear, rows.new_zeros(len(rows), *shape))[1](rows)[0]
        return pulled

    def basis(self, node: int, positions: Tensor | None = None) -> Iterator[Tensor]:
        """Yields blocks of one-hot rows, for these flat positions of a node or for all."""
        size, shape = self.nodes[node].size, self.nodes[node].shape
        if positions is None:
            positions = torch.arange(size, device=self.like.device)
        for block in positions.split(max(VALUES // max(each.size for each in self.nodes), 1)):
            yield (
                self.like.new_zeros(len(block), size)
                .scatter_(1, block[:, None], 1)
                .view(-1, *shape)
            )

    @cached_property
    def input_norms(self) -> dict[int, Tensor]:
        """For each node that is affine in the input: every value's Euclidean length of slope."""
        squares: dict[int, Tensor] = {}
        for rows in self.basis(0):
            slopes = {0: rows}
            for number, node in enumerate(self.nodes):
                if node.terms and all(term.source in slopes for term in node.terms):
                    slopes[number] = node.linear(slopes)
            squares = {n: squares.get(n, 0) + s.square().sum(0) for n, s in slopes.items()}
        # Without the floor, a zero would have no gradient to train on.
        return {
            n: total.clamp(min=torch.finfo(total.dtype).tiny).sqrt() for n, total in squares.items()
        }


def _total(parts: Iterator[Tensor]) -> Tensor:
    return sum(parts, next(parts))
