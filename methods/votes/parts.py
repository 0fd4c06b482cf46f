"""The voters of a partition vote: one model for each disjoint part of the training set."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from harness import Data, Method, Model, map_rows
from harness.methods.blocks import per_pass, per_product
from harness.methods.ridge.exact_ridge import RidgeModel, flips_towards
from harness.methods.votes.counting import collect_votes, fit_voters
from harness.threat_models import Flips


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
        rows, seed = split[part]
        yield Data(
            x=train.x[rows],
            y=train.y[rows],
            group=None if train.group is None else train.group[rows],
            prepared=prepared[part],
            n_classes=train.n_classes,
            seed=seed,
            noise_seed=seed,
        )


@dataclass(frozen=True)
class RidgeParts:
    """`exact_ridge` on all parts at once. It votes as `FittedParts` would, and holds no model.

    A part scores a class by summing its examples' weights, so one product serves every part.
    """

    train: Data
    rows: Tensor  # of each part, padded with -1
    part: Tensor  # of each training example

    @staticmethod
    def prepare(
        x: Tensor, split: Sequence[Tensor], each: Iterable[Mapping[str, Tensor]]
    ) -> dict[str, Tensor]:
        """Join what `exact_ridge` has prepared for each part."""
        maps, tolerances = map_rows(lambda block: block.flatten(1).double().clone(), x), []
        for rows, prepared in zip(split, each, strict=True):
            maps[rows] = prepared["map"]
            tolerances.append(prepared["tolerance"])
        return {"map": maps, "tolerance": torch.stack(tolerances)}

    @classmethod
    def fit(cls, train: Data, split: list[Tensor]) -> Self:
        rows = pad_sequence(split, batch_first=True, padding_value=-1)
        part = torch.empty_like(train.y).index_put_((rows[rows >= 0],), (rows >= 0).nonzero()[:, 0])
        return cls(train, rows, part)

    def relabelled(self, y: Tensor) -> Self:
        return replace(self, train=replace(self.train, y=y))

    def votes(self, x: Tensor) -> Tensor:
        n, votes = len(self.part), list[Tensor]()
        for block in x.split(per_product(n, x)):
            pieces = (values.split(per_pass(n, x)) for values in self._weights(block))
            votes += map(self._winners, *pieces)
        return torch.cat(votes)

    def turns(self, x: Tensor, votes: Tensor, target: int) -> Iterator[Flips]:
        """For each part, flips that turn its vote on x to `target`."""
        (weights, tolerance), rows = self._weights(x[None]), self.rows
        models = weights[0, rows] * (rows >= 0), self.train.y[rows], votes[:, None], tolerance.T
        turns = flips_towards(target, self.train.n_classes, *models)
        for own, flips in zip(rows, turns, strict=True):
            yield Flips(own[flips.index], flips.label)

    def _weights(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each row of x: every training example's weight, and every part's tolerance."""
        x, prepared = x.flatten(1).double(), self.train.prepared
        return x @ prepared["map"].T, (x.abs() @ prepared["tolerance"].T).clamp_(min=1e-300)

    def _winners(self, weights: Tensor, tolerance: Tensor) -> Tensor:
        """Each part's lowest class within its tolerance of the best score."""
        cell, part, label = (values.expand(len(weights), -1) for values in self._cells)
        scores = weights.new_zeros(part.shape).scatter_add_(1, cell, weights)
        best = torch.full_like(tolerance, -torch.inf).scatter_reduce_(1, part, scores, "amax")
        last = self.train.n_classes - 1
        tied = label.where(scores >= (best - tolerance).gather(1, part), last)
        return part.new_full(best.shape, last).scatter_reduce_(1, part, tied, "amin")

    @cached_property
    def _cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each example's cell, which is a part and a class; then each cell's part and class.

        Classes that a part lacks all score 0, so only the lowest of those is listed.
        """
        n_classes = self.train.n_classes
        found, cell = (self.part * n_classes + self.train.y).unique(return_inverse=True)
        part, label = found // n_classes, found % n_classes
        rank = torch.arange(len(found), device=cell.device) - torch.searchsorted(part, part)
        absent = part[rank == label].bincount(minlength=len(self.rows))
        lacking = (absent < n_classes).nonzero()[:, 0]
        return cell, torch.cat([part, lacking]), torch.cat([label, absent[lacking]])
