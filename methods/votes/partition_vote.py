from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import (
    Certificate,
    Data,
    Inputs,
    Method,
    Model,
    Task,
    ThreatModel,
    register,
)
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.votes.counting import certify_vote, check_repeatable, count_votes, vote_margin
from harness.methods.votes.parts import FittedParts, RidgeParts
from harness.threat_models import Flips, LabelFlips


@register(
    "partition_vote",
    certifies=[LabelFlips],
    citation="Levine and Feizi, 2021",
    paper="https://arxiv.org/abs/2006.14768",
)
class PartitionVote(Method):
    """Any method, fitted on each of many disjoint parts of the training set; the parts vote. A
    class with fewer examples than there are parts is missing from many, and can rarely win.
    """

    example: ClassVar = {"parts": 5}
    streams_data = True

    parts: PositiveInt
    """The number of disjoint, equally large random parts, each of which has one vote."""
    base: Method = ExactRidge()
    """The method that is fitted on each part."""

    def check(self, task: Task) -> None:
        if self.parts > task.n_train:
            raise ValueError(
                f"parts = {self.parts} is more than the {task.n_train:,} examples. Lower it."
            )
        self.base.check(replace(task, n_train=task.n_train // self.parts))

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        split = self._split(inputs)
        each = (
            self.base.seeded_prepare(replace(inputs, x=inputs.x[rows], seed=seed))
            for rows, seed in split
        )
        if type(self.base) is ExactRidge:
            return RidgeParts.prepare(inputs.x, [rows for rows, _ in split], each)
        return {f"{part}/{name}": own[name] for part, own in enumerate(each) for name in own}

    def fit(self, train: Data) -> "PartitionModel":
        split = self._split(train)
        if type(self.base) is ExactRidge:  # a subclass may fit in another way
            return PartitionModel(RidgeParts.fit(train, [rows for rows, _ in split]))
        return PartitionModel(FittedParts.fit(self.base, train, split))

    def _split(self, inputs: Inputs) -> list[tuple[Tensor, int]]:
        """Give each part its rows and a seed. With one shared stream, a flip could move many."""
        generator = torch.Generator().manual_seed(inputs.seed)
        order = torch.randperm(len(inputs.x), generator=generator, device="cpu").to(inputs.x.device)
        seeds = torch.randint(2**32, (self.parts,), generator=generator, device="cpu").tolist()
        return list(zip(order.tensor_split(self.parts), seeds, strict=True))


class PartitionModel(Model):
    def __init__(self, parts: FittedParts | RidgeParts) -> None:
        self.parts, self.n_classes = parts, parts.train.n_classes

    def relabelled(self, y: Tensor) -> "PartitionModel":
        """What `fit` would give on these labels. Only the parts that change are refitted."""
        return PartitionModel(self.parts.relabelled(y))

    def predict(self, x: Tensor) -> Tensor:
        return count_votes(self.parts.votes(x), self.n_classes).argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        claim = certify_vote(count_votes(self.parts.votes(x), self.n_classes))
        check_repeatable(self.parts.votes, x, claim)
        return claim

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        """Turn the cheapest parts to the nearest rival, until the lead is gone."""
        votes = self.parts.votes(x[None])
        winner, rival, lead = map(int, vote_margin(count_votes(votes, self.n_classes)))
        turns = zip(votes[0].tolist(), self.parts.turns(x, votes[0], rival), strict=True)
        offers = [(1 + (vote == winner), flips) for vote, flips in turns if vote != rival and flips]
        indices, labels, progress = [], [], []
        for gain, flips in sorted(offers, key=lambda offer: len(offer[1]) / offer[0]):
            indices.append(flips.index)
            labels.append(flips.label)
            progress.append(torch.arange(len(flips), device=x.device) / len(flips))
            lead -= gain
            if lead < 0:
                # In step across the parts, so that a prefix goes equally deep into each.
                order = torch.cat(progress).argsort(stable=True)
                yield Flips(torch.cat(indices)[order], torch.cat(labels)[order], len(order))
                return
