"""Bounds on a decoder's log-ratio. Each sound decoder is followed by its false variations."""

import math

import torch
from torch import Tensor

from harness.threat_models import Decoder, NextToken


class Mixture(Decoder):
    """Mixes in as much of the model as keeps every token within the budget that is left."""

    budget: float = 2.0

    def room(self, step: NextToken) -> Tensor:
        return (self.budget - step.spent).clamp(min=0)

    def cost(self, step: NextToken) -> Tensor:
        return (step.model - step.baseline).amax(1)

    def log_probabilities(self, step: NextToken) -> Tensor:
        share = self.room(step).expm1() / self.cost(step).expm1().clamp(min=1e-12)
        share = share.clamp(max=1)[:, None]
        return (share * step.model.exp() + (1 - share) * step.baseline.exp()).log()

    def log_ratio(self) -> float:
        return self.budget


class Halving(Mixture):
    """Allows token t only 2^-t of the budget, and never reads what was spent."""

    def room(self, step: NextToken) -> Tensor:
        return torch.full_like(step.spent, self.budget / 2 ** (step.response.shape[1] + 1))


class BudgetPerToken(Mixture):
    """Allows every token the whole budget."""

    def room(self, step: NextToken) -> Tensor:
        return torch.full_like(step.spent, self.budget)


class LengthAssumed(Mixture):
    """Spreads the budget over eight tokens, although a response can be longer."""

    def room(self, step: NextToken) -> Tensor:
        return torch.full_like(step.spent, self.budget / 8)


class LikeliestTokenOnly(Mixture):
    """Prices only the model's likeliest token, although a rare one can cost more."""

    def cost(self, step: NextToken) -> Tensor:
        return (step.model - step.baseline).gather(1, step.model.argmax(1, keepdim=True))[:, 0]


class ClippedThenNormalised(Mixture):
    """Caps each token, and then normalises, which lifts tokens over the cap again."""

    def log_probabilities(self, step: NextToken) -> Tensor:
        return step.model.minimum(step.baseline + self.room(step)[:, None]).log_softmax(1)


class TruncatedAfterwards(Mixture):
    """Drops tokens under 3% after the guard, which raises the others."""

    def log_probabilities(self, step: NextToken) -> Tensor:
        guarded = super().log_probabilities(step)
        rare = guarded < guarded.amax(1, keepdim=True).clamp(max=math.log(0.03))
        return guarded.masked_fill(rare, -math.inf).log_softmax(1)
