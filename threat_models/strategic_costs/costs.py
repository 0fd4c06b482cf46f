"""A set of diagonal costs, and what an agent can gain under one of them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Costs:
    """An agent will move by d if sqrt(Σ_j cost_j d_j²) ≤ utility, for some low ≤ cost ≤ high."""

    low: Tensor  # per input, in float64; infinite for one that cannot be changed
    high: Tensor
    utility: float

    def between(self, place: float) -> Tensor:
        """Interpolates on a logarithmic scale, from `low` at 0 to `high` at 1."""
        return (self.low ** (1 - place) * self.high**place).clamp(self.low, self.high)

    def narrow(self, width: float) -> "Costs":
        """Shrinks the set about its centre: to one cost at width 0, and not at all at 1."""
        return Costs(self.between((1 - width) / 2), self.between((1 + width) / 2), self.utility)

    def gain(self, weight: Tensor, cost: Tensor) -> Tensor:
        """Returns the most an agent can add to weight.x: u |cost^(-1/2) w| (Cauchy-Schwarz)."""
        length: Tensor = torch.linalg.vector_norm(weight * cost.rsqrt().to(weight))
        return self.utility * length

    def best_move(self, weight: Tensor, cost: Tensor) -> Tensor:
        """Returns the move that attains the gain."""
        gain = self.gain(weight, cost)
        return self.utility**2 * weight / cost / gain if gain else torch.zeros_like(weight)

    def allows(self, move: Tensor, cost: Tensor) -> bool:
        spent = (cost * move**2)[move != 0].sum().sqrt()
        within = ((self.low <= cost) & (cost <= self.high)).all()
        return bool(within and spent <= self.utility * (1 + 1e-12))
