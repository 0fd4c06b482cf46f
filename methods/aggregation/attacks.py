"""Attacks that aim at single voters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from harness import Data, Method, ThreatModel
from harness.methods.aggregation.hashing import content_hashes, content_order
from harness.methods.aggregation.vote import Vote
from harness.methods.aggregation.voters import FittedVoters, OrAbstain
from harness.methods.votes.counting import count_votes, leads, vote_margin
from harness.threat_models import Edits, Flips, near_copies

# What is inserted to turn a bucket, the mildest first: the test input times so much, so often.
POISONS = ((1, 1), (100, 1), (1, 2), (1, 4), (1, 16))
CANDIDATES = 4  # inputs that are hashed, for each bucket: 98% of the buckets get one


def flip_voters(
    vote: Vote, x: Tensor, threat: ThreatModel, rival: int | None = None
) -> Iterator[Flips]:
    """Turns the cheapest of some disjoint voters to a rival, by default the nearest."""
    voters = vote.voters
    votes = voters.votes(x[None])
    counts = count_votes(votes, voters.train.n_classes)
    winner, nearest, _ = torch.cat(vote_margin(counts)).tolist()
    rival = nearest if rival is None else rival
    lead = int(leads(counts, votes.new_full((1, 1), winner))[0, rival]) - 1
    turns = zip(votes[0].tolist(), voters.turns(x, votes[0], rival), strict=True)
    offers = [(1 + (own == winner), flips) for own, flips in turns if own != rival and flips]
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


def poison_buckets(vote: Vote, x: Tensor, base: Method) -> Iterator[Edits]:
    """Turns one bucket after another, with inputs near x that hash to it."""
    rule, train, assignment = vote.rule, vote.voters.train, vote.voters.assignment
    ballots, count, voter = vote.ballots(x[None]), rule.n_voters, OrAbstain(base=base)
    winner, rival = int(rule.winner(ballots)), rule.rival(ballots)
    poisons = [Poison(x * scale, copies, train.seed, count) for scale, copies in POISONS]
    data, inserted = dict[int, Data](), list[Tensor]()
    untried = torch.ones(count, dtype=torch.bool, device=x.device)

    def edit(number: int, edits: Edits) -> Data:
        own = edits.applied_to(data.get(number) or assignment.data(train, number))
        return own.subset(content_order(content_hashes(own.x, train.seed), own.y, own.group))

    while (gains := rule.gains(rule.votes(ballots)[0], winner, rival) * untried).any():
        untried[bucket := int(gains.argmax())] = False
        reached = [(bucket + shift) % count for shift in rule.shifts]
        for poison in poisons:
            if not len(rows := poison.rows(bucket)):
                break
            changed = {number: edit(number, Edits.inserting(rows, rival)) for number in reached}
            models = list(map(voter.seeded_fit, changed.values()))
            cast = rule.ballots(FittedVoters(train, assignment, voter, models), x[None])
            if (rule.votes(cast) == rival).all():
                data, ballots[:, reached] = data | changed, cast
                inserted.append(rows)
                break
        if rule.winner(ballots) != winner:
            # Sorted, so that they are stored in little space.
            inserted.sort(key=lambda rows: float(rows[0].abs().max()))
            yield Edits.inserting(torch.cat(inserted), rival)
            return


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
