"""The exact worst error over a set of costs.

A cost acts only through the gain k that it allows: an agent whose score is s ends up accepted
exactly when s + k > 0. The error is a step function of k, and it is not monotone.
"""

import math

import torch
from torch import Tensor

from harness.threat_models.strategic_costs.costs import Costs

HALVINGS = 60


def errors(scores: Tensor, wanted: Tensor, gains: Tensor) -> Tensor:
    """Returns the error at each gain: the share whose acceptance differs from `wanted`."""

    def accepted(group: Tensor) -> Tensor:
        return torch.searchsorted((-scores[group]).sort().values, gains)

    return (accepted(~wanted) + wanted.sum() - accepted(wanted)).double() / len(scores)


def worst_gain(scores: Tensor, wanted: Tensor, least: Tensor, most: Tensor) -> tuple[Tensor, float]:
    """Returns the worst gain in [least, most] and its error, away from a step where possible."""
    steps = (-scores).unique()
    edges = torch.cat([least[None], steps[(least < steps) & (steps < most)], most[None]])
    gains = torch.cat([(edges[:-1] + edges[1:]) / 2, edges])
    error, place = errors(scores, wanted, gains).max(0)
    return gains[place], float(error)


def cost_with_gain(costs: Costs, weight: Tensor, gain: Tensor) -> Tensor:
    """Finds the cost with this gain by bisection: the gain falls as the cost rises."""
    low, high = 0.0, 1.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if costs.gain(weight, costs.between(middle)) > gain:
            low = middle
        else:
            high = middle
    ends = (costs.between(place) for place in (low, high))
    return min(ends, key=lambda cost: float((costs.gain(weight, cost) - gain).abs()))


def margin(count: int, alpha: float) -> float:
    """Bounds the true error minus the observed one, at all gains, with probability 1 - alpha.

    Each class's share of the error is monotone in k, so the one-sided DKW inequality (Massart,
    1990) bounds its excess everywhere by sqrt(ln(2 / alpha) / 2n), with probability 1 - alpha / 2.
    """
    return 2 * math.sqrt(math.log(2 / alpha) / (2 * count))
