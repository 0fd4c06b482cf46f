"""Voters on buckets that a hash chooses, and the attack that aims at single buckets."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Certificate, Data, Inputs, Model, Task, ThreatModel, seed_from
from harness.methods.aggregation.hashing import content_hashes, content_order
from harness.methods.aggregation.voters import Ensemble, failed_voters
from harness.methods.votes.counting import (
    certify_vote,
    check_repeatable,
    count_votes,
    vote_margin,
)
from harness.methods.votes.partition_vote import PartitionModel
from harness.methods.votes.parts import FittedParts, RidgeParts, subset
from harness.threat_models import Edits, Flips, Poisoning, near_copies

# What is inserted to turn a bucket, the mildest first: the test input times so much, so often.
POISONS = ((1, 1), (100, 1), (1, 2), (1, 4), (1, 16))
CANDIDATES = 4  # inputs that are hashed, for each bucket: 98% of the buckets get one


class BucketVote(Ensemble):
    """Bucket b feeds the voters (b + s) mod their number, for each of a few shifts s."""

    example: ClassVar = {"parts": 5}

    parts: PositiveInt
    """The number of partitions: a voter is fitted on about 1 / parts of the training set."""

    @abstractmethod
    def election(self, train: Data) -> "Election": ...

    def check(self, task: Task) -> None:
        if self.parts > task.n_train:
            raise ValueError(
                f"parts = {self.parts} is more than the {task.n_train:,} examples. Lower it."
            )
        self.check_base(task, task.n_train // self.parts)

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return {"hashes": content_hashes(inputs.x, inputs.seed)}

    def fit(self, train: Data) -> "BucketModel":
        return BucketModel(self, train)


@dataclass(frozen=True)
class Election:
    """How votes decide, and how many buckets must change to alter that.

    Ballots have the shape (examples, voters, ...).
    """

    n_classes: int
    n_voters: int
    shifts: Sequence[int] = (0,)

    def ballots(self, voters: FittedParts | RidgeParts, x: Tensor) -> Tensor:
        """Each voter's class."""
        return voters.votes(x)

    def votes(self, ballots: Tensor) -> Tensor:
        return ballots

    def winner(self, ballots: Tensor) -> Tensor:
        return count_votes(ballots, self.n_classes).argmax(1)

    def certify(self, ballots: Tensor) -> Certificate:
        return certify_vote(count_votes(ballots, self.n_classes))

    def rival(self, ballots: Tensor) -> int:
        """The class that an attack on this one example should help."""
        return int(vote_margin(count_votes(self.votes(ballots), self.n_classes))[1])

    def gains(self, votes: Tensor, winner: Tensor | int, rival: Tensor | int) -> Tensor:
        """For each bucket, how much of the winner's lead goes if all its voters back the rival."""
        each = 1 + (votes == winner).int() - (votes == rival).int()
        return sum((each.roll(-shift, -1) for shift in self.shifts), torch.zeros_like(each))


class BucketModel(Model):
    def __init__(self, method: BucketVote, train: Data) -> None:
        self.method, self.train, self.election = method, train, method.election(train)
        count, hashes = self.election.n_voters, train.prepared["hashes"]
        # In an order that depends on content alone, as a fit may depend on its data's order.
        order = content_order(hashes, train.y, train.group)
        fed = (
            hashes[order, None] % count + hashes.new_tensor(self.election.shifts)
        ).flatten() % count
        self.members = order[fed.argsort(stable=True) // len(self.election.shifts)]
        self.sizes, self.seed_of = fed.bincount(minlength=count), partial(seed_from, train.seed)
        self.voters = method.fit_voters(train, self.members, self.sizes, self.seed_of)

    def predict(self, x: Tensor) -> Tensor:
        return self.election.winner(self.election.ballots(self.voters, x))

    def caveat(self) -> str:
        return failed_voters(self.voters)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        claim = self.election.certify(self.election.ballots(self.voters, x))
        check_repeatable(lambda rows: self.election.ballots(self.voters, rows), x, claim)
        return claim

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Edits | Flips]:
        if isinstance(threat, Poisoning):
            yield from self._poison(x)
        elif len(self.election.shifts) == 1:  # the voters are disjoint
            yield from PartitionModel(self.voters).attack(x, threat)

    def _poison(self, x: Tensor) -> Iterator[Edits]:
        """Turns one bucket after another, with inputs near x that hash to it."""
        election, count = self.election, self.election.n_voters
        ballots = election.ballots(self.voters, x[None])
        winner, rival = int(election.winner(ballots)), election.rival(ballots)
        poisons = [Poison(x * scale, copies, self.train.seed, count) for scale, copies in POISONS]
        data, inserted = dict[int, Data](), list[Tensor]()
        members = self.members.split(self.sizes.tolist())
        untried = torch.ones(count, dtype=torch.bool, device=x.device)
        while (gains := election.gains(election.votes(ballots)[0], winner, rival) * untried).any():
            untried[bucket := int(gains.argmax())] = False
            voters = [(bucket + shift) % count for shift in election.shifts]
            for poison in poisons:
                if not len(rows := poison.rows(bucket)):
                    break
                edits = Edits.inserting(rows, rival)
                changed = {
                    v: self._with(
                        data.get(v) or subset(self.train, members[v], self.seed_of(v)), edits
                    )
                    for v in voters
                }
                models = list(map(self.method.fit_voter, changed.values()))
                cast = election.ballots(
                    FittedParts(self.method.base, self.train, [], models), x[None]
                )
                if (election.votes(cast) == rival).all():
                    data, ballots[:, voters] = data | changed, cast
                    inserted.append(rows)
                    break
            if election.winner(ballots) != winner:
                # Sorted, so that they are stored in little space.
                inserted.sort(key=lambda rows: float(rows[0].abs().max()))
                yield Edits.inserting(torch.cat(inserted), rival)
                return

    def _with(self, data: Data, edits: Edits) -> Data:
        data = edits.applied_to(data)
        hashes = content_hashes(data.x, self.train.seed)
        return data.subset(content_order(hashes, data.y, data.group))


@dataclass
class Poison:
    """Near copies of one input, by the bucket that they hash to."""

    x: Tensor
    copies: int
    seed: int
    buckets: int

    @cached_property
    def _candidates(self) -> tuple[Tensor, Tensor]:
        candidates = near_copies(self.x, CANDIDATES * self.buckets + 100)
        return candidates, content_hashes(candidates, self.seed) % self.buckets

    def rows(self, bucket: int) -> Tensor:
        candidates, buckets = self._candidates
        return candidates[(buckets == bucket).nonzero()[:1, 0].repeat(self.copies)]
