"""Partitions in which each part's own certificate says what its vote costs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from harness import ABSTAIN, Certificate, Data, Inputs, Model, ThreatModel, register
from harness.methods.aggregation.assignment import Assignment
from harness.methods.aggregation.attacks import flip_voters
from harness.methods.aggregation.partition_vote import PartitionVote
from harness.methods.aggregation.vote import Plurality, Vote
from harness.methods.aggregation.voters import FittedVoters
from harness.methods.ridge.exact_ridge import RidgeModel
from harness.methods.votes.counting import count_votes, leads
from harness.threat_models import Flips, LabelFlips

NEVER = 2**40  # flips


@register(
    "white_box_vote",
    certifies=[LabelFlips],
    citation="after Mohgaonkar et al., 2026",
    paper="https://arxiv.org/abs/2604.11416",
)
class WhiteBoxPartitions(PartitionVote):
    """Like `partition_vote`, but a vote costs as many flips as its own part is certified against.
    It gains most with few, large parts.
    """

    example: ClassVar = {"parts": 3}

    parts: PositiveInt = 100
    """The number of disjoint, equally large random parts, each of which has one vote."""

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return FittedVoters.prepare(inputs, Assignment.partition(inputs, self.parts), self.base)

    def fit(self, train: Data) -> Vote:
        voters = FittedVoters.fit(train, Assignment.partition(train, self.parts), self.base)
        return WhiteBoxVote(voters, Plurality(train.n_classes, self.parts), fixed_assignment=True)


class WhiteBoxVote(Vote):
    voters: FittedVoters

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        claim = super().certify(x, threat)
        return replace(claim, radius=self._costs(x, threat).amin(1) - 1)

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        return flip_voters(self, x, threat, int(self._costs(x[None], threat).argmin()))

    def _costs(self, x: Tensor, threat: ThreatModel) -> Tensor:
        """For each row and class, the fewest flips with which it could catch up with the winner."""
        votes, voters = self.ballots(x), self.voters
        counts = count_votes(votes, self.rule.n_classes)
        winner = counts.argmax(1, keepdim=True)
        certifies = voters.base.declaration.claims.get(threat.kind) == "certifies"
        turns = torch.ones(*counts.shape, self.rule.n_voters, dtype=torch.long, device=x.device)
        for part, model in enumerate(voters.models if certifies else ()):
            turns[..., part] = _turning_costs(model, x, votes[:, part], threat)
        classes = torch.arange(counts.shape[1], device=x.device)[:, None]
        turns = turns.masked_fill(votes[:, None] == classes, NEVER)
        backs = (votes == winner)[:, None].expand_as(turns)
        # A part that backs the winner can go to any other class, or for 2 votes to the rival.
        one, two = turns.amin(1, keepdim=True).where(backs, turns), turns.where(backs, NEVER)
        return cheapest_gain(one, two, leads(counts, winner)).scatter(1, winner, NEVER)


def _turning_costs(model: Model, x: Tensor, votes: Tensor, threat: ThreatModel) -> Tensor:
    """At least so many flips make the model answer with each class, or with any other."""
    if type(model) is RidgeModel:
        return model.turning_costs(x)
    claim = model.certify(x.clone(), threat)
    holds = (torch.as_tensor(claim.prediction).to(votes) == votes) & (votes != ABSTAIN)
    radius = torch.as_tensor(claim.radius).to(x.device).double().clamp(max=NEVER // 2**16).long()
    return 1 + (radius * holds * (claim.basis == "deterministic"))[:, None]


def cheapest_gain(one: Tensor, two: Tensor, needed: Tensor) -> Tensor:
    """The least cost of gaining `needed`, if each item gains 1 at the cost `one`, or 2 at `two`.

    Items lie along the last axis. One whose second vote is the dearer acts as two single votes.
    The others are taken whole, cheapest first, as it never pays to take a half of more than one.
    """
    paired = two - one < one
    singles = torch.cat([one, (two - one).where(two < NEVER, NEVER)], -1)
    singles = singles.masked_fill(torch.cat([paired, paired], -1), NEVER).sort().values
    whole, order = two.where(paired, NEVER).sort()
    half = one.where(paired, NEVER).gather(-1, order)
    even = pad(whole.cumsum(-1), (1, 0))
    # After j whole items: a half of a later one, or one more whole and a half given back.
    later = even[..., :-1] + half.flip(-1).cummin(-1).values.flip(-1)
    odd = later.minimum(even[..., 1:] - (whole - half).cummax(-1).values)
    by_gain = torch.cat([torch.stack([even[..., :-1], odd], -1).flatten(-2), even[..., -1:]], -1)
    rest = needed[..., None] - torch.arange(by_gain.shape[-1], device=needed.device)
    sums = pad(singles.cumsum(-1), (1, 1), value=0)
    sums[..., -1] = NEVER
    return (by_gain + sums.gather(-1, rest.clamp(0, sums.shape[-1] - 1))).amin(-1)
