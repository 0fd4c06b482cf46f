"""The model of every vote, and the method that fits one on subsets that an adversary may edit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor

from harness import Certificate, Data, Method, Model, Task, ThreatModel
from harness.methods.aggregation.assignment import Assignment
from harness.methods.aggregation.ridge_voters import RidgeVoters
from harness.methods.aggregation.voters import EMPTY, Abstainer, FittedVoters, OrAbstain, Voters
from harness.methods.ridge.exact_ridge import TOO_LARGE, ExactRidge
from harness.methods.votes.counting import certify_vote, check_repeatable, count_votes, vote_margin

NO_VOTER = "{} could be fitted on no subset: {}"


@dataclass(frozen=True)
class Plurality:
    """The rule of a vote: how ballots decide, and how many edits that withstands.

    Other rules subclass it. Ballots have the shape (examples, voters, ...).
    """

    n_classes: int
    n_voters: int
    shifts: Sequence[int] = (0,)  # an edit to bucket b reaches the voters b + shift

    def ballots(self, voters: Voters, x: Tensor) -> Tensor:
        """Each voter's class."""
        return voters.votes(x)

    def votes(self, ballots: Tensor) -> Tensor:
        return ballots

    def winner(self, ballots: Tensor) -> Tensor:
        return count_votes(ballots, self.n_classes).argmax(1)

    def certify(self, ballots: Tensor, threat: ThreatModel) -> Certificate:
        return certify_vote(count_votes(ballots, self.n_classes))

    def rival(self, ballots: Tensor) -> int:
        """The class that an attack on this one example should help."""
        return int(vote_margin(count_votes(self.votes(ballots), self.n_classes))[1])

    def gains(self, votes: Tensor, winner: Tensor | int, rival: Tensor | int) -> Tensor:
        """For each bucket, how much of the winner's lead goes if all its voters back the rival."""
        each = 1 + (votes == winner).int() - (votes == rival).int()
        return sum((each.roll(-shift, -1) for shift in self.shifts), torch.zeros_like(each))


@dataclass
class Vote(Model):
    voters: Voters
    rule: Plurality
    own_attack: Callable[["Vote", Tensor, ThreatModel], Iterator[Any]] | None = None
    # Whether a change of labels leaves each example in its place, so that few voters are refitted.
    fixed_assignment: bool = False

    def predict(self, x: Tensor) -> Tensor:
        return self.rule.winner(self.ballots(x))

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        claim = self.rule.certify(self.ballots(x), threat)
        check_repeatable(self.ballots, x, claim)
        return claim

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Any]:
        return self.own_attack(self, x, threat) if self.own_attack else iter(())

    def relabel(self, y: Tensor) -> "Vote | None":
        """What `fit` would give on these labels, if that takes less work."""
        return replace(self, voters=self.voters.relabel(y)) if self.fixed_assignment else None

    def caveat(self) -> str:
        if not (causes := self.voters.failures()):
            return ""
        said = f"{len(causes):,} of its {self.rule.n_voters:,} voters abstain, as their fits failed"
        return f"{said}: {shorten(causes[0], 200).rstrip('.')}."

    def ballots(self, x: Tensor) -> Tensor:
        return self.rule.ballots(self.voters, x)


class Ensemble(Method):
    """Its voters are `base`. An adversary can make one's fit fail, so then it abstains."""

    base: Method = ExactRidge()
    """The method that is fitted on each subset of the training set."""

    def fit_voters(self, train: Data, assignment: Assignment) -> Voters:
        if type(self.base) is ExactRidge:  # a subclass may fit in another way
            prepared = RidgeVoters.prepare(train.x, assignment, self.base.l2)
            if prepared["abstains"].all():
                raise ValueError(NO_VOTER.format(self.base.kind, TOO_LARGE.format(self.base.l2)))
            return RidgeVoters(train, assignment, **prepared)
        voters = FittedVoters.fit(
            replace(train, prepared={}), assignment, OrAbstain(base=self.base)
        )
        if all(isinstance(model, Abstainer) for model in voters.models):
            cause = max(voters.failures(), key=len, default=EMPTY)
            raise ValueError(NO_VOTER.format(self.base.kind, cause))
        return voters

    def check_base(self, task: Task, examples: int) -> None:
        self.base.check(replace(task, n_train=max(examples, 1)))


def check_parts(parts: int, task: Task) -> None:
    if parts > task.n_train:
        raise ValueError(f"parts = {parts} is more than the {task.n_train:,} examples. Lower it.")
