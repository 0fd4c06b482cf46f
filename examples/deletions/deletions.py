from typing import Annotated

import torch
from pydantic import Field, PositiveInt

from harness import Adversary, ContractError, InputError, Method, Model, RadiusThreat, register
from harness.methods import certify_vote


class Deleter(Adversary):
    """A witness is a tensor of training rows to delete, the most harmful first."""

    def attack(self, target):
        train = target.train
        nearest = (train.x - target.x).flatten(1).norm(dim=1).argsort(stable=True)
        yield nearest[train.y[nearest] == target.prediction]

    def validate(self, rows):
        exists = torch.isin(rows, torch.arange(len(self.trial.train.y), device=rows.device))
        if rows.ndim != 1 or not exists.all() or len(rows.unique()) < len(rows):
            raise ContractError("a witness must list distinct training rows")
        return rows.long()

    def cost(self, rows):
        return len(rows)

    def shrink(self, rows, budget):
        return rows[: int(budget)]

    def apply(self, rows, train, x):
        kept = torch.ones_like(train.y, dtype=torch.bool).index_fill(0, rows, False)
        return train.subset(kept), x


class Deletions(RadiusThreat, kind="deletions"):
    """An adversary deletes up to r training examples, choosing afresh for each test example."""

    title = "Deleted examples"
    budget_label = "deleted examples"
    witness = torch.Tensor
    whole_budgets = True
    changes_training_data = True

    budgets: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)

    def check(self, data, has_features):
        if has_features:
            raise InputError("feature steps learn from examples that may be deleted. Remove them.")

    def adversary(self, trial, model, limits):
        return Deleter(trial, model, self, limits)


@register("nearest_vote", certifies=[Deletions])
class NearestVote(Method):
    """The k nearest training examples vote."""

    k: PositiveInt = 15

    def fit(self, train):
        return Vote(train, self.k)


class Vote(Model):
    def __init__(self, train, k):
        self.train, self.k = train, k

    def counts(self, x):
        distances = (x[:, None] - self.train.x).flatten(2).square().sum(2)
        labels = self.train.y[distances.argsort(stable=True)[:, : self.k]]
        return torch.nn.functional.one_hot(labels, self.train.n_classes).sum(1)

    def predict(self, x):
        return self.counts(x).argmax(1)

    def certify(self, x, threat):
        # A deletion takes one vote away, and lets one more example vote.
        return certify_vote(self.counts(x))
