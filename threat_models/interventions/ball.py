"""The declared environments: means within a ball, and a covariance or a range of multiples."""

import math
from dataclasses import dataclass

import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from harness.threat_models.interventions.world import Environment

ROUNDING = 1e-9


@dataclass(frozen=True)
class Intervention:
    """One environment: the witness."""

    mean: Tensor
    scale: float  # of the centre's deviations


@dataclass(frozen=True)
class EnvironmentBall:
    centre: Environment
    radius: float
    scales: tuple[float, float]

    def __contains__(self, shift: Intervention) -> bool:
        distance = float((shift.mean - self.centre.mean).norm())
        room = self.radius + ROUNDING * (self.radius + float(self.centre.mean.norm()))
        return distance <= room and self.scales[0] <= shift.scale <= self.scales[1]

    def nearest(self, mean: Tensor) -> Tensor:
        offset = mean - self.centre.mean
        return self.centre.mean + offset * min(self.radius / (float(offset.norm()) or 1), 1)

    def root(self, shift: Intervention) -> Tensor:
        return shift.scale * self.centre.root

    def accuracy_anywhere(self, at_centre: float) -> float:
        """Bounds any predictor's accuracy in a ball with one scale (Neyman-Pearson).

        Only y z_e ~ N(mu, Sigma) depends on mu. An event of chance p under one Gaussian has at
        least Phi(Phi^-1(p) - d) under another at Mahalanobis distance d.
        """
        least_variance = float(torch.linalg.eigvalsh(self.centre.covariance)[0])
        distance = self.radius / (self.scales[0] * math.sqrt(least_variance))
        return float(ndtr(ndtri(at_centre) - distance))
