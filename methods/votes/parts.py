"""The voters of a vote: one model for each part of the training set."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from harness import ABSTAIN, Data, Method, Model, map_rows
from harness.methods.blocks import per_pass, per_product
from harness.methods.ridge.exact_ridge import (
    RidgeModel,
    flips_towards,
    ridge_maps,
    ridge_tolerance,
    winner,
)
from harness.methods.votes.counting import collect_votes, fit_voters
from harness.threat_models import Flips

MOST_CONDITION = 1e4  # of a part's system, bounded by its trace over l2


@dataclass(frozen=True)
class FittedParts:
    """Any method, fitted on one part after another."""

    base: Method
    train: Data
    split: Sequence[tuple[Tensor, int]]  # each part's rows and seed
    models: list[Model]

    @classmethod
    def fit(cls, base: Method, train: Data, split: Sequence[tuple[Tensor, int]]) -> Self:
        return cls(base, train, split, fit_voters(base, _datasets(train, split, range(len(split)))))

    def relabelled(self, y: Tensor) -> Self:
        changed, train, models = (y != self.train.y).cpu(), replace(self.train, y=y), [*self.models]
        touched = [part for part, (rows, _) in enumerate(self.split) if changed[rows.cpu()].any()]
        for part, data in zip(touched, _datasets(train, self.split, touched), strict=True):
            models[part] = self.base.seeded_fit(data)
        return replace(self, train=train, models=models)

    def votes(self, x: Tensor) -> Tensor:
        return collect_votes(self.models, x)

    @torch.no_grad()
    def scores(self, x: Tensor) -> Tensor:
        """By row, part and class. A model that has none gives its own class 1, and the rest 0."""
        scores = one_hot(self.votes(x) - ABSTAIN, self.train.n_classes + 1)[..., 1:].double()
        for part, model in enumerate(self.models):
            if (own := model.scores(x.clone())) is not None:
                scores[:, part] = own
        return scores

    def turns(self, x: Tensor, votes: Tensor, target: int) -> Iterator[Flips]:
        """For each part, flips that should turn its vote on x to `target`."""
        for model, (rows, _), vote in zip(self.models, self.split, votes.tolist(), strict=True):
            if isinstance(model, RidgeModel):
                flips = model.flips_towards(x, vote, target)
            else:  # relabel the whole part, nearest examples first
                nearness = 1 / (1 + (self.train.x[rows] - x).flatten(1).norm(dim=1))
                flips = Flips.ranked(nearness, self.train.y[rows], vote, target)
            yield Flips(rows[flips.index], flips.label)


def _datasets(
    train: Data, split: Sequence[tuple[Tensor, int]], parts: Iterable[int]
) -> Iterator[Data]:
    prepared: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in train.prepared.items():
        number, _, name = key.partition("/")
        prepared[int(number)][name] = tensor
    for part in parts:
        yield replace(subset(train, *split[part]), prepared=prepared[part])


def subset(train: Data, rows: Tensor, seed: int) -> Data:
    """One voter's data. It holds nothing that depends on the other examples, or on alpha."""
    own = train.subset(rows)
    return Data(
        x=own.x,
        y=own.y,
        group=own.group,
        n_classes=train.n_classes,
        class_names=train.class_names,
        seed=seed,
        noise_seed=seed,
    )


@dataclass(frozen=True)
class RidgeParts:
    """`exact_ridge` on all parts at once. It votes as `FittedParts` would, and holds no model.

    A part scores a class by summing its examples' weights, so one product serves every part.
    """

    train: Data
    members: Tensor  # the training examples, part after part
    sizes: Tensor
    maps: Tensor  # as `Ridge.prepare` gives them: a row for each member,
    tolerance: Tensor  # and a row for each part
    abstains: Tensor  # the parts that could not be fitted

    @staticmethod
    def prepare(x: Tensor, members: Tensor, sizes: Tensor, l2: float) -> dict[str, Tensor]:
        """Solves parts of one size together, so that none is padded.

        Rounding depends on a part's place in its batch, which an edit to another part can change.
        So a part that could amplify it past the tolerance for ties is solved alone.
        """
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

    def relabelled(self, y: Tensor) -> Self:
        return replace(self, train=replace(self.train, y=y))

    def votes(self, x: Tensor) -> Tensor:
        votes = torch.cat([winner(*block) for block in self._scores(x)])
        return votes.masked_fill_(self.abstains, ABSTAIN)

    def scores(self, x: Tensor) -> Tensor:
        return torch.cat([scores for scores, _ in self._scores(x)])

    def turns(self, x: Tensor, votes: Tensor, target: int) -> Iterator[Flips]:
        """For each part, flips that turn its vote on x to `target`."""
        weights, tolerance = self._weights(x[None])
        steps = torch.arange(int(self.sizes.max()), device=x.device)
        used = steps < self.sizes[:, None]
        places = ((self.sizes.cumsum(0) - self.sizes)[:, None] + steps) * used
        rows = self.members[places]
        own = votes.clamp(min=0)[:, None]  # a part that abstains has no weights, and gets no flips
        models = weights[0, places] * used, self.train.y[rows], own, tolerance.T
        return flips_towards(target, self.train.n_classes, rows, *models)

    def _weights(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each row of x: every member's weight, and every part's tolerance."""
        x = x.flatten(1).double()
        return x @ self.maps.T, (x.abs() @ self.tolerance.T).clamp_(min=1e-300)

    def _scores(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For a few rows at a time: the scores by part and class, and the tolerance by part."""
        n, shape = len(self.members), (len(self.sizes), self.train.n_classes)
        part = torch.repeat_interleave(self.sizes, output_size=n)
        cell = part * shape[1] + self.train.y[self.members]
        for block in x.split(per_product(n, x)):
            few = (
                each.split(per_pass(max(n, math.prod(shape)), x)) for each in self._weights(block)
            )
            for weights, tolerance in zip(*few, strict=True):
                scores = weights.new_zeros(len(weights), math.prod(shape))
                scores.scatter_add_(1, cell.expand_as(weights), weights)
                yield scores.view(-1, *shape), tolerance[..., None]
