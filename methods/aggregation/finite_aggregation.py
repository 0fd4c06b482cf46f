import random
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Certificate, Data, ThreatModel, register
from harness.methods.aggregation.buckets import BucketVote
from harness.methods.aggregation.vote import Plurality
from harness.methods.votes.counting import count_votes, leads
from harness.threat_models import LabelFlips, Poisoning


@register(
    "finite_aggregation",
    certifies=[Poisoning, LabelFlips],
    citation="Wang, Levine and Feizi, 2022",
    paper="https://arxiv.org/abs/2202.02628",
)
class FiniteAggregation(BucketVote):
    """Like `dpa`, with `spread` times as many voters, whose data overlap. A class with fewer
    examples than there are parts can rarely win.
    """

    example: ClassVar = {"parts": 5, "spread": 2}

    spread: PositiveInt = 4
    """How many voters see each training example; there are `parts` times `spread` voters."""

    def rule(self, train: Data) -> Plurality:
        count = self.parts * self.spread
        shifts = random.Random(train.seed).sample(range(count), self.spread)
        return Overlapping(train.n_classes, count, [0] if self.spread == 1 else shifts)


class Overlapping(Plurality):
    def certify(self, ballots: Tensor, threat: ThreatModel) -> Certificate:
        radius = self._radii(ballots).amin(1)
        return Certificate(self.winner(ballots), radius)

    def rival(self, ballots: Tensor) -> int:
        return int(self._radii(ballots).argmin())

    def _radii(self, ballots: Tensor) -> Tensor:
        """For each rival, the most buckets whose gains cannot add up to the winner's lead."""
        counts = count_votes(ballots, self.n_classes)
        winner = counts.argmax(1, keepdim=True)
        radii = [
            (
                self.gains(ballots, winner, rival).sort(descending=True).values.cumsum(1)
                < lead[:, None]
            ).sum(1)
            for rival, lead in enumerate(leads(counts, winner).T)
        ]
        return torch.stack(radii, 1).scatter(1, winner, self.n_voters)
