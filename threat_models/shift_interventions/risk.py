"""The worst squared error of a linear predictor, bounded from its held-out residuals."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class WorstRisk:
    """A shift δ adds c'δ to every residual r, and c'δ is at most a = √(γ c'Sc). So the worst risk
    is E r² + 2 a |E r| + a² (Rothenhäusler et al., 2021).
    """

    square: float  # at least E r²
    bias: float  # at least |E r|
    slope: float  # √(c'Sc)

    @classmethod
    def of(cls, residuals: Tensor, slope: float, kurtosis: float, alpha: float) -> Self | None:
        """Holds at every budget at once, with probability 1 - alpha, if E r⁴ ≤ kurtosis (E r²)².

        None if the rows are too few for any bound.
        """
        n, square = len(residuals), float(residuals.square().mean())
        kurtosis = max(kurtosis, float(residuals.pow(4).mean()) / square**2 if square else 0)
        # The mean of nonnegative terms falls short by a share e with probability at most
        # exp(-n e² / (2 kurtosis)) (Maurer, 2003).
        if (short := math.sqrt(2 * kurtosis * math.log(2 / alpha) / n)) >= 1:
            return None
        square /= 1 - short
        # Markov's inequality, for the fourth power of the mean's error.
        margin = math.sqrt(square / n) * ((3 + 16 * kurtosis / n) * 2 / alpha) ** 0.25
        return cls(square, min(abs(float(residuals.mean())) + margin, math.sqrt(square)), slope)

    def at(self, budget: float) -> float:
        reach = math.sqrt(budget) * self.slope
        return self.square + 2 * reach * self.bias + reach**2
