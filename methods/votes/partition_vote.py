from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import (
    Certificate,
    ContractError,
    Data,
    Inputs,
    Method,
    Model,
    Task,
    ThreatModel,
    register,
)
from harness.methods.ridge.exact_ridge import ExactRidge, RidgeModel
from harness.methods.votes.counting import (
    certify_vote,
    collect_votes,
    count_votes,
    fit_voters,
    vote_margin,
)
from harness.threat_models import Flips, LabelFlips

REPEATED = 16  # the closest votes are taken again, to catch a base that answers at random


@register("partition_vote", certifies=[LabelFlips], citation="Levine and Feizi, 2021")
class PartitionVote(Method):
    """Any method, fitted on each of many disjoint parts of the training set; the parts vote."""

    example: ClassVar = {"parts": 5}

    parts: PositiveInt
    base: Method = ExactRidge()

    def check(self, task: Task) -> None:
        if self.parts > task.n_train:
            raise ValueError(
                f"parts = {self.parts} is more than the {task.n_train:,} examples. Lower it."
            )
        self.base.check(replace(task, n_train=task.n_train // self.parts))

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return {
            f"{part}/{name}": tensor
            for part, (rows, seed) in enumerate(self._split(inputs))
            for name, tensor in self.base.seeded_prepare(
                replace(inputs, x=inputs.x[rows], seed=seed)
            ).items()
        }

    def fit(self, train: Data) -> "PartitionModel":
        prepared: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in train.prepared.items():
            number, _, name = key.partition("/")
            prepared[int(number)][name] = tensor
        split = self._split(train)
        parts = (
            Data(
                x=train.x[rows],
                y=train.y[rows],
                group=None if train.group is None else train.group[rows],
                prepared=prepared[part],
                n_classes=train.n_classes,
                seed=seed,
                noise_seed=seed,
            )
            for part, (rows, seed) in enumerate(split)
        )
        return PartitionModel(fit_voters(self.base, parts), [rows for rows, _ in split], train)

    def _split(self, inputs: Inputs) -> list[tuple[Tensor, int]]:
        """Give each part its rows and a seed. With one shared stream, a flip could move many."""
        generator = torch.Generator().manual_seed(inputs.seed)
        order = torch.randperm(len(inputs.x), generator=generator, device="cpu").to(inputs.x.device)
        seeds = torch.randint(2**32, (self.parts,), generator=generator, device="cpu").tolist()
        return list(zip(order.tensor_split(self.parts), seeds, strict=True))


class PartitionModel(Model):
    def __init__(self, models: list[Model], rows: list[Tensor], train: Data) -> None:
        self.models, self.rows, self.train = models, rows, train

    def predict(self, x: Tensor) -> Tensor:
        return count_votes(collect_votes(self.models, x), self.train.n_classes).argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        claim = certify_vote(count_votes(collect_votes(self.models, x), self.train.n_classes))
        closest = x[claim.details["lead"].argsort()[:REPEATED]]
        if not collect_votes(self.models, closest).equal(collect_votes(self.models, closest)):
            raise ContractError(
                "the base method's votes change from call to call, so their count certifies "
                "nothing. A base that samples must draw from train.noise(example)."
            )
        return claim

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        """Turn the cheapest parts to the nearest rival, until the lead is gone."""
        votes = collect_votes(self.models, x[None])
        winner, rival, lead = map(int, vote_margin(count_votes(votes, self.train.n_classes)))
        offers = []
        for part, vote in enumerate(votes[0].tolist()):
            if vote != rival and len(flips := self._turn(part, x, vote, rival)):
                gain = 2 if vote == winner else 1
                offers.append((gain, self.rows[part][flips.index], flips.label))
        indices, labels, progress = [], [], []
        for gain, index, label in sorted(offers, key=lambda offer: len(offer[1]) / offer[0]):
            indices.append(index)
            labels.append(label)
            progress.append(torch.arange(len(index), device=x.device) / len(index))
            lead -= gain
            if lead < 0:
                # In step across the parts, so that a prefix goes equally deep into each.
                order = torch.cat(progress).argsort(stable=True)
                yield Flips(torch.cat(indices)[order], torch.cat(labels)[order], len(order))
                return

    def _turn(self, part: int, x: Tensor, vote: int, target: int) -> Flips:
        model, rows = self.models[part], self.rows[part]
        if isinstance(model, RidgeModel):
            return model.flips_towards(x, vote, target)
        # For any other learner, relabel its whole part, nearest examples first.
        nearness = 1 / (1 + (self.train.x[rows] - x).flatten(1).norm(dim=1))
        return Flips.ranked(nearness, self.train.y[rows], vote, target)
