"""J(w, b; k) = mean max(0, 1 - y (w.x + b + k)) + lam k, where k(w) is what an agent can gain.

The hinge alone is not convex in w. With lam at least the share of positives J is, since a
positive's term and its part of lam k make max(k, 1 - w.x - b).
"""

import math
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from harness import Data, Method, Model, Task, register
from harness.methods.learners.predictor import two_classes
from harness.threat_models import Costs, StrategicCosts

CITATION = "Rosenfeld and Rosenfeld, 2023"


def objective(scores: Tensor, signs: Tensor, gains: Tensor, lam: float) -> Tensor:
    """Evaluate J at each of the gains."""
    return (1 - signs * (scores + gains[:, None])).relu().mean(1) + lam * gains


@register("hinge")
class Hinge(Method):
    """A linear classifier with the ordinary hinge loss, which expects nobody to move."""

    example: ClassVar = {"steps": 50}

    steps: PositiveInt = 2000
    """Steps of full-batch subgradient descent, of which the best is kept."""
    lr: PositiveFloat = 0.5
    """The initial learning rate: at step t it is lr / sqrt(t)."""

    def check(self, task: Task) -> None:
        if task.n_classes != 2 or not task.n_train:
            raise ValueError("it needs training examples of two classes.")

    def loss(self, train: Data, weight: Tensor, scores: Tensor) -> Tensor:
        return objective(scores, 2 * train.y - 1, scores.new_zeros(1), 0)[0]

    def fit(self, train: Data) -> Model:
        """Run subgradient descent and keep the best iterate, since a step may raise the loss."""
        x = train.x.flatten(1).double()
        theta = x.new_zeros(x.shape[1] + 1)
        best, least = theta, math.inf
        for step in range(1, self.steps + 1):
            theta = theta.detach().requires_grad_()
            value = self.loss(train, theta[:-1], x @ theta[:-1] + theta[-1])
            if value < least:
                best, least = theta.detach(), value.item()
            theta = theta - self.lr / math.sqrt(step) * torch.autograd.grad(value, theta)[0]
        model = two_classes(best[:-1], float(best[-1]))
        model.notes["objective"] = least
        return model


class Anticipating(Hinge):
    """Minimises the largest J over a set of costs."""

    lam: NonNegativeFloat | None = None
    """The weight of the penalty on the score that an agent can gain; null is the fraction of
    positive examples, from which on the objective is convex.
    """

    def feared(self, costs: Costs) -> list[Tensor]:
        return [costs.low, costs.high]  # J is convex in k, so the worst cost is at an end

    def check(self, task: Task) -> None:
        super().check(task)
        if not isinstance(task.disclosed, Costs):
            raise ValueError("it needs the costs of a strategic_costs threat model.")

    def loss(self, train: Data, weight: Tensor, scores: Tensor) -> Tensor:
        costs: Costs = train.disclosed
        gains = torch.stack([costs.gain(weight, cost) for cost in self.feared(costs)])
        lam = float(train.y.double().mean()) if self.lam is None else self.lam
        return objective(scores, 2 * train.y - 1, gains, lam).max()


@register(
    "strategic_hinge",
    defends=[StrategicCosts],
    citation=CITATION,
    paper="https://arxiv.org/abs/2311.02761",
)
class StrategicHinge(Anticipating):
    """The hinge loss after agents respond, at one guessed cost."""

    guess: float = Field(0.5, ge=0, le=1)
    """The assumed cost, on a log scale from the least that is declared (0) to the most (1)."""

    def feared(self, costs: Costs) -> list[Tensor]:
        return [costs.between(self.guess)]


@register(
    "minimax_hinge",
    defends=[StrategicCosts],
    citation=CITATION,
    paper="https://arxiv.org/abs/2311.02761",
)
class MinimaxHinge(Anticipating):
    """The hinge loss after agents respond, at the worst of the declared costs."""
