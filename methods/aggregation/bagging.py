from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import (
    ABSTAIN,
    Certificate,
    Data,
    Task,
    ThreatModel,
    lower_bound,
    register,
    upper_bound,
)
from harness.methods.aggregation.assignment import Assignment
from harness.methods.aggregation.vote import Ensemble, Plurality, Vote
from harness.methods.votes.counting import count_votes
from harness.threat_models import LabelFlips, Poisoning


@register(
    "bagging",
    certifies=[Poisoning, LabelFlips],
    citation="Jia, Cao and Gong, 2021",
    paper="https://arxiv.org/abs/2008.04495",
)
class Bagging(Ensemble):
    """Any method's likeliest prediction when it is fitted on a few random examples. A class that
    most such samples lack cannot win.
    """

    example: ClassVar = {"size": 3, "samples": 100}

    size: PositiveInt = 30
    """Training examples in each sample, drawn with replacement."""
    samples: PositiveInt = 1000
    """How many samples are drawn, each of which fits one voter."""

    def check(self, task: Task) -> None:
        self.check_base(task, self.size)

    def fit(self, train: Data) -> Vote:
        voters = self.fit_voters(train, Assignment.bootstrap(train, self.samples, self.size))
        rule = Likeliest(
            train.n_classes, self.samples, size=self.size, n_train=len(train.y), alpha=train.alpha
        )
        return Vote(voters, rule)


@dataclass(frozen=True, kw_only=True)
class Likeliest(Plurality):
    """The voters are a random sample of all that could be fitted on `size` examples."""

    size: int
    n_train: int
    alpha: float

    def winner(self, ballots: Tensor) -> Tensor:
        return self._lead(ballots)[0]

    def certify(self, ballots: Tensor, threat: ThreatModel) -> Certificate:
        """With c of the n examples kept and n' in all, the lead must exceed
        1 - 2 (c / n)^size + (n' / n)^size. Of r edits, r insertions make that largest.
        """
        prediction, lead = self._lead(ballots)
        if isinstance(threat, LabelFlips):  # c = n - r, and n' = n
            share = -((-lead / 2).log1p() / self.size).expm1()
        else:  # c = n, and n' = n + r
            share = (lead.log1p() / self.size).expm1()
        radius = ((1 - 1e-9) * self.n_train * share).floor()
        return Certificate(prediction, radius, "probabilistic", {"lead": lead})

    def _lead(self, ballots: Tensor) -> tuple[Tensor, Tensor]:
        """The winner, and a lower bound on how much likelier it is than any other class."""
        counts = count_votes(ballots, self.n_classes)
        first, second = counts.topk(2).values.T.numpy(force=True)
        # The same draws chose the winner, so both bounds of every class must hold.
        draws, level = self.n_voters, self.alpha / (2 * self.n_classes)
        gap = np.maximum(lower_bound(first, draws, level) - upper_bound(second, draws, level), 0)
        lead = torch.from_numpy(gap).to(ballots.device)
        return counts.argmax(1).where(lead > 0, ABSTAIN), lead
