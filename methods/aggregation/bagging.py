from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import (
    ABSTAIN,
    Certificate,
    Data,
    Model,
    Task,
    ThreatModel,
    lower_bound,
    register,
    upper_bound,
)
from harness.methods.aggregation.voters import Ensemble, failed_voters
from harness.methods.votes.counting import count_votes
from harness.methods.votes.parts import FittedParts, RidgeParts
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

    def fit(self, train: Data) -> "BaggingModel":
        generator = torch.Generator().manual_seed(train.noise_seed)
        rows = torch.randint(
            len(train.y), (self.samples, self.size), generator=generator, device="cpu"
        )
        members, sizes = rows.flatten().to(train.y), train.y.new_full((self.samples,), self.size)
        # One seed for all, so that the base is one fixed function of its sample.
        return BaggingModel(self, self.fit_voters(train, members, sizes, lambda _: train.seed))


class BaggingModel(Model):
    def __init__(self, method: Bagging, voters: FittedParts | RidgeParts) -> None:
        self.voters, self.train = voters, voters.train
        self.size, self.samples = method.size, method.samples

    def predict(self, x: Tensor) -> Tensor:
        return self._lead(x)[0]

    def caveat(self) -> str:
        return failed_voters(self.voters)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        """With c of the n examples kept and n' in all, the lead must exceed
        1 - 2 (c / n)^size + (n' / n)^size. Of r edits, r insertions make that largest.
        """
        prediction, lead = self._lead(x)
        if isinstance(threat, LabelFlips):  # c = n - r, and n' = n
            share = -((-lead / 2).log1p() / self.size).expm1()
        else:  # c = n, and n' = n + r
            share = (lead.log1p() / self.size).expm1()
        radius = ((1 - 1e-9) * len(self.train.y) * share).floor()
        return Certificate(prediction, radius, "probabilistic", {"lead": lead})

    def _lead(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The winner, and a lower bound on how much likelier it is than any other class."""
        counts = count_votes(self.voters.votes(x), self.train.n_classes)
        first, second = counts.topk(2).values.T.numpy(force=True)
        # The same draws chose the winner, so both bounds of every class must hold.
        draws, level = self.samples, self.train.alpha / (2 * self.train.n_classes)
        gap = np.maximum(lower_bound(first, draws, level) - upper_bound(second, draws, level), 0)
        lead = torch.from_numpy(gap).to(x.device)
        return counts.argmax(1).where(lead > 0, ABSTAIN), lead
