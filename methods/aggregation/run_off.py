import torch
from torch import Tensor

from harness import Certificate, Data, ThreatModel, register
from harness.methods.aggregation.buckets import BucketVote
from harness.methods.aggregation.vote import Plurality
from harness.methods.aggregation.voters import Voters
from harness.methods.votes.counting import count_votes, leads
from harness.threat_models import LabelFlips, Poisoning

TIED = 1e-6  # of a voter's largest score: rounding must not decide what it prefers
NEVER = 2**40


@register(
    "run_off",
    certifies=[Poisoning, LabelFlips],
    citation="Rezaei, Banihashem, Chegini and Feizi, 2023",
    paper="https://arxiv.org/abs/2302.02300",
)
class RunOffElection(BucketVote):
    """Like `dpa`, with a second round between the two leading classes, in which every part backs
    the one that it scores higher. A class with fewer examples than there are parts can rarely win.
    """

    def rule(self, train: Data) -> Plurality:
        return RunOff(train.n_classes, self.parts)


class RunOff(Plurality):
    """A ballot is a voter's class, followed by its scores. One without scores ties the rest."""

    def ballots(self, voters: Voters, x: Tensor) -> Tensor:
        return torch.cat([voters.votes(x)[..., None], voters.scores(x)], 2)

    def votes(self, ballots: Tensor) -> Tensor:
        return ballots[..., 0].long()

    def winner(self, ballots: Tensor) -> Tensor:
        return self._finalists(ballots)[0][:, 0]

    def certify(self, ballots: Tensor, threat: ThreatModel) -> Certificate:
        counts, (winner, loser) = self._counts(ballots), self._finalists(ballots)
        # Either two classes overtake the winner in the first round. One changed vote takes at most
        # 2 from either lead, and 3 from their sum.
        nearest = (
            leads(counts, winner)
            .scatter(1, winner, NEVER)
            .clamp(min=0)
            .topk(2, largest=False)
            .values
        )
        knocked_out = _at_least(nearest[:, 1], 2).maximum(_at_least(nearest.sum(1), 3))
        beaten = self._to_beat(ballots, winner, loser).amin(1)
        return Certificate(winner[:, 0], knocked_out.minimum(beaten) - 1)

    def rival(self, ballots: Tensor) -> int:
        return int(self._to_beat(ballots, *self._finalists(ballots)).argmin())

    def _to_beat(self, ballots: Tensor, winner: Tensor, loser: Tensor) -> Tensor:
        """The fewest changed voters with which each class reaches the second round and wins it."""
        behind = leads(self._counts(ballots), loser).maximum(self._duels(ballots, winner))
        return _at_least(behind, 2).scatter(1, winner, NEVER)

    def _counts(self, ballots: Tensor) -> Tensor:
        return count_votes(self.votes(ballots), self.n_classes)

    def _finalists(self, ballots: Tensor) -> tuple[Tensor, Tensor]:
        """The winner and the loser of the second round, as columns."""
        first, second = (
            self._counts(ballots).argsort(descending=True, stable=True)[:, :2].split(1, 1)
        )
        wins = self._duels(ballots, first).gather(1, second) > 0
        return first.where(wins, second), second.where(wins, first)

    def _duels(self, ballots: Tensor, own: Tensor) -> Tensor:
        """By how many voters the class `own` would win against each class. The lower wins a tie."""
        scores = ballots[..., 1:]
        ahead = scores.take_along_dim(own[..., None], 2) - scores
        tied = TIED * scores.abs().nan_to_num(0, 0, 0).amax(2, keepdim=True)
        later = torch.arange(self.n_classes, device=own.device) > own
        return (ahead > tied).sum(1) - (ahead < -tied).sum(1) + later


def _at_least(lead: Tensor, step: int) -> Tensor:
    return (lead.clamp(min=0) + step - 1) // step
