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
from harness.methods.ridge.exact_ridge import TOO_LARGE, ExactRidge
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
        if type(self.base) is ExactRidge:  # a subclass may fit in another way
            prepared = RidgeParts.prepare(inputs.x, *self._members(inputs)[:2], self.base.l2)
            if prepared["abstains"].any():
                raise ValueError(TOO_LARGE.format(self.base.l2))
            return prepared
        each = (
            self.base.seeded_prepare(replace(inputs.subset(rows), seed=seed))
            for rows, seed in self._split(inputs)
        )
        return {f"{part}/{name}": own[name] for part, own in enumerate(each) for name in own}

    def fit(self, train: Data) -> "PartitionModel":
        if type(self.base) is ExactRidge:
            return PartitionModel(RidgeParts(train, *self._members(train)[:2], **train.prepared))
        return PartitionModel(FittedParts.fit(self.base, train, self._split(train)))

    def _members(self, inputs: Inputs) -> tuple[Tensor, Tensor, list[int]]:
        """The examples, part after part; each part's size; and its seed.

        With one shared stream, a flip could move many votes.
        """
        generator, n = torch.Generator().manual_seed(inputs.seed), len(inputs.x)
        order = torch.randperm(n, generator=generator, device="cpu").to(inputs.x.device)
        seeds = torch.randint(2**32, (self.parts,), generator=generator, device="cpu").tolist()
        larger = torch.arange(self.parts, device=order.device) < n % self.parts
        return order, larger + n // self.parts, seeds

    def _split(self, inputs: Inputs) -> list[tuple[Tensor, int]]:
        order, _, seeds = self._members(inputs)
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
        winner, rival, lead = torch.cat(vote_margin(count_votes(votes, self.n_classes))).tolist()
        turns = zip(votes[0].tolist(), self.parts.turns(x, votes[0], rival), strict=True)
        offers = [(1 + (vote == winner), flips) for vote, flips in turns if vote != rival and flips]
        indices, labels, progress = [], [], list[float]()
        for gain, flips in sorted(offers, key=lambda offer: len(offer[1]) / offer[0]):
            indices.append(flips.index)
            labels.append(flips.label)
            progress += (step / len(flips) for step in range(len(flips)))
            lead -= gain
            if lead < 0:
                # In step across the parts, so that a prefix goes equally deep into each.
                order = torch.tensor(progress, device=x.device).argsort(stable=True)
                yield Flips(torch.cat(indices)[order], torch.cat(labels)[order], len(order))
                return
