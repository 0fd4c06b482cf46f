"""Plurality votes: fitting the voters, counting their votes and certifying the winner."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from harness import ABSTAIN, Certificate, ContractError, Data, Method, Model, ThreatModel
from harness.methods.blocks import per_pass, per_product
from harness.threat_models import Flips

REPEATED = 16  # the closest votes are taken again, to catch a base that answers at random


def fit_voters(method: Method, datasets: Iterable[Data]) -> list[Model]:
    """Fit one model per data set. Models that share state are refused: one flip would move all."""
    datasets = iter(datasets)
    models = []
    for first in datasets:
        models.append(method.seeded_fit(first))
        if len(first.x):
            break
    watched, sample = models[-1:], first.x[:64]
    before = collect_votes(watched, sample)
    models += map(method.seeded_fit, datasets)
    if not before.equal(collect_votes(watched, sample)):
        raise ValueError(
            f"a model of {method.kind} changed its answers after another was fitted. Each fit() "
            "must make its own estimator, and one that samples must use train.noise(example)."
        )
    return models


def collect_votes(models: Sequence[Model], x: Tensor) -> Tensor:
    """Return every model's predictions, with shape (rows, models)."""
    votes = [torch.as_tensor(model.predict(x.clone()), device=x.device) for model in models]
    return torch.stack(votes, 1).long()


def check_repeatable(votes: Callable[[Tensor], Tensor], x: Tensor, claim: Certificate) -> None:
    closest = x[claim.radius.argsort(stable=True)[:REPEATED]]
    if not votes(closest).equal(votes(closest)):
        raise ContractError(
            "the base method's votes change from call to call, so their count certifies "
            "nothing. A base that samples must draw from train.noise(example)."
        )


def count_votes(votes: Tensor, n_classes: int) -> Tensor:
    """Turn votes of shape (rows, voters) into counts of shape (rows, classes), ignoring ABSTAIN."""
    counts = votes.new_zeros(len(votes), n_classes + 1)
    return counts.scatter_add_(1, votes - ABSTAIN, torch.ones_like(votes))[:, 1:]


def leads(counts: Tensor, own: Tensor) -> Tensor:
    """N_own - N_c + [c > own] for each class c: above 0 where `own`, a column, is ahead of c."""
    return counts.gather(1, own) - counts + (torch.arange(counts.shape[1], device=own.device) > own)


def vote_margin(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the winner c, runner-up o and lead N_c - N_o - [o < c]. The lower class wins ties."""
    votes, winner = counts.max(1, keepdim=True)
    lower = torch.arange(counts.shape[1], device=counts.device) < winner
    strength, rival = (counts + lower).scatter(1, winner, -1).max(1)
    return winner[:, 0], rival, votes[:, 0] - strength


def certify_vote(counts: Tensor) -> Certificate:
    """Certify the winner of each row of counts, given that one edit changes at most one vote."""
    winner, _, lead = vote_margin(counts)  # a changed vote cuts the lead by at most two
    return Certificate(winner, lead // 2, details={"votes": counts.amax(1), "lead": lead})


class LabelVote(Model):
    """Training examples vote with their labels. Who votes must not depend on any label."""

    def __init__(self, voters: Callable[[Tensor], Tensor], train: Data) -> None:
        self.voters = voters  # test inputs to a mask of shape (rows, n)
        self.y, self.n_classes = train.y, train.n_classes

    def predict(self, x: Tensor) -> Tensor:
        return self._counts(x).argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return certify_vote(self._counts(x))

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Any]:
        voters = self.voters(x[None])
        winner, rival, lead = torch.cat(vote_margin(self._count(voters))).tolist()
        flips = Flips.ranked(voters[0].double(), self.y, winner, rival)
        yield Flips(flips.index, flips.label, enough=lead // 2 + 1)

    def _counts(self, x: Tensor) -> Tensor:
        n = len(self.y)
        masks = map(self.voters, x.split(per_product(n, x)))
        return torch.cat([self._count(few) for mask in masks for few in mask.split(per_pass(n, x))])

    def _count(self, voters: Tensor) -> Tensor:
        counts = self.y.new_zeros(len(voters), self.n_classes)
        return counts.scatter_add_(1, self.y.expand(len(voters), -1), voters.long())
