"""The fast path for voters that are ridge regressions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from harness import ABSTAIN, map_rows
from harness.methods.aggregation.assignment import Assignment
from harness.methods.aggregation.voters import Voters
from harness.methods.blocks import per_pass, per_product
from harness.methods.ridge.exact_ridge import flips_towards, ridge_maps, ridge_tolerance, winner
from harness.threat_models import Flips

MOST_CONDITION = 1e4  # of a part's system, bounded by its trace over l2


@dataclass(frozen=True)
class RidgeVoters(Voters):
    """`exact_ridge` on all voters at once. It votes as `FittedVoters` would, and holds no model.

    A voter scores a class by summing its examples' weights, so one product serves them all.
    """

    maps: Tensor  # as `Ridge.prepare` gives them: a row for each member,
    tolerance: Tensor  # and a row for each part
    abstains: Tensor  # the parts that could not be fitted

    @staticmethod
    def prepare(x: Tensor, assignment: Assignment, l2: float) -> dict[str, Tensor]:
        """Solves parts of one size together, so that none is padded.

        Rounding depends on a part's place in its batch, which an edit to another part can change.
        So a part that could amplify it past the tolerance for ties is solved alone.
        """
        members, sizes = assignment.members, assignment.sizes
        x, starts = x.flatten(1), sizes.cumsum(0) - sizes
        # As many rows as members, which lie in a file if they are too large for memory.
        maps = map_rows(lambda rows: rows.double().clone(), x[:1].expand(len(members), -1))
        tolerance, abstains = maps.new_zeros(len(sizes), x.shape[1]), sizes == 0

        def solve(parts: Tensor, size: int) -> Tensor:
            places = starts[parts, None] + torch.arange(size, device=x.device)
            own, abstains[parts] = ridge_maps(inputs := x[members[places]].double(), l2)
            maps[places], tolerance[parts] = own, ridge_tolerance(own)
            return parts[inputs.square_().sum((1, 2)) > MOST_CONDITION * l2]

        ordered, counts = sizes.argsort(stable=True), sizes.cpu().bincount().tolist()
        for size, alike in enumerate(ordered.split(counts)):
            for parts in alike.split(per_pass(size * x.shape[1], x)) if size and len(alike) else ():
                for sensitive in solve(parts, size) if len(parts) > 1 else parts:
                    solve(sensitive[None], size)
        return {"maps": maps, "tolerance": tolerance, "abstains": abstains}

    def relabel(self, y: Tensor) -> Self:
        return replace(self, train=replace(self.train, y=y))

    def votes(self, x: Tensor) -> Tensor:
        votes = torch.cat([winner(*block) for block in self._scores(x)])
        return votes.masked_fill_(self.abstains, ABSTAIN)

    def scores(self, x: Tensor) -> Tensor:
        return torch.cat([scores for scores, _ in self._scores(x)])

    def turns(self, x: Tensor, votes: Tensor, target: int) -> Iterator[Flips]:
        weights, tolerance = self._weights(x[None])
        sizes = self.assignment.sizes
        steps = torch.arange(int(sizes.max()), device=x.device)
        used = steps < sizes[:, None]
        places = ((sizes.cumsum(0) - sizes)[:, None] + steps) * used
        rows = self.assignment.members[places]
        own = votes.clamp(min=0)[:, None]  # a part that abstains has no weights, and gets no flips
        models = weights[0, places] * used, self.train.y[rows], own, tolerance.T
        return flips_towards(target, self.train.n_classes, rows, *models)

    def failures(self) -> list[str]:
        return ["its inputs are too large"] * int(
            (self.abstains & (self.assignment.sizes > 0)).sum()
        )

    def _weights(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each row of x: every member's weight, and every part's tolerance."""
        x = x.flatten(1).double()
        return x @ self.maps.T, (x.abs() @ self.tolerance.T).clamp_(min=1e-300)

    def _scores(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For a few rows at a time: the scores by part and class, and the tolerance by part."""
        n, shape = len(self.assignment.members), (len(self.assignment.sizes), self.train.n_classes)
        part = torch.repeat_interleave(self.assignment.sizes, output_size=n)
        cell = part * shape[1] + self.train.y[self.assignment.members]
        for block in x.split(per_product(n, x)):
            few = (
                each.split(per_pass(max(n, math.prod(shape)), x)) for each in self._weights(block)
            )
            for weights, tolerance in zip(*few, strict=True):
                scores = weights.new_zeros(len(weights), math.prod(shape))
                scores.scatter_add_(1, cell.expand_as(weights), weights)
                yield scores.view(-1, *shape), tolerance[..., None]
