"""The exact worst case of a linear predictor under linear mixing.

y (w.x) is Gaussian, with mean m = w_c.mu_c + w_e.mu_e and variance
s^2 = s_c^2 |w_c|^2 + w_e' Sigma_e w_e, where (w_c, w_e) = S'w.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, ndtr
from torch import Tensor

from harness.threat_models.interventions.ball import EnvironmentBall, Intervention
from harness.threat_models.interventions.world import Environment, World

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)


@dataclass(frozen=True)
class LinearRule:
    """Class 1 where w_c.z_c + w_e.z_e + bias > 0."""

    world: World
    latent: Tensor  # (w_c, w_e)
    bias: float

    @classmethod
    def on_inputs(cls, world: World, weight: Tensor, bias: float) -> Self:
        [mixing] = world.layers
        return cls(world, mixing.T @ weight, bias)

    @property
    def environmental(self) -> Tensor:
        return self.latent[self.world.d_c :]

    @property
    def leak(self) -> float:
        return _length(self.environmental) / (_length(self.latent) or 1)

    def accuracy(self, environment: Environment) -> float:
        return self._unit()._accuracy(environment.mean, environment.covariance)

    def worst(self, ball: EnvironmentBall) -> tuple[float, Intervention]:
        """Returns the worst accuracy and its shift. Accuracy rises with m, so that minimises m."""
        rule, centre = self._unit(), ball.centre
        away = rule.environmental / (_length(rule.environmental) or 1)
        mean = centre.mean - ball.radius * away
        scales = [*ball.scales, *rule._stationary_scale(mean, ball)]
        accuracy, scale = min((rule._accuracy(mean, s**2 * centre.covariance), s) for s in scales)
        return accuracy, Intervention(mean, scale)

    def break_even(self, centre: Environment) -> float | None:
        """Returns the radius at which the mean margin m reaches 0."""
        length = _length(self.environmental)
        return max(self._mean(centre.mean) / length, 0) if length else None

    def irm_penalty(self) -> float:
        """Computes the mean over training environments of E[-t sig(-t)]^2, where t = y logit."""
        squares, prior = [], self.world.prior
        for environment in self.world.environments:
            m, s = self._mean(environment.mean), self._deviation(environment.covariance)
            t = m + np.array([[self.bias], [-self.bias]]) + s * NODES
            squares.append(([prior, 1 - prior] @ (t * expit(-t)) @ WEIGHTS / WEIGHTS.sum()) ** 2)
        return float(np.mean(squares))

    def _unit(self) -> "LinearRule":
        """Rescales the classifier so that its squared weights neither overflow nor underflow."""
        size = max(float(self.latent.abs().max()), abs(self.bias)) or 1
        return LinearRule(self.world, self.latent / size, self.bias / size)

    def _mean(self, mean: Tensor) -> float:
        own = self.latent[: self.world.d_c] @ self.world.invariant_mean
        return float(own + self.environmental @ mean)

    def _deviation(self, covariance: Tensor) -> float:
        own = self.world.invariant_deviation * _length(self.latent[: self.world.d_c])
        return math.sqrt(own**2 + float(self.environmental @ covariance @ self.environmental))

    def _accuracy(self, mean: Tensor, covariance: Tensor) -> float:
        m, s, prior = self._mean(mean), self._deviation(covariance), self.world.prior
        if not s:
            return prior if self.bias > 0 else 1 - prior
        return float(prior * ndtr((m + self.bias) / s) + (1 - prior) * ndtr((m - self.bias) / s))

    def _stationary_scale(self, mean: Tensor, ball: EnvironmentBall) -> list[float]:
        """Finds the scale inside the range at which accuracy is stationary, if there is one.

        With a = m +- b of opposite signs: s^2 = (a1^2 - a2^2) / (2 ln(-eta a1 / ((1 - eta) a2))).
        """
        m, prior, covariance = self._mean(mean), self.world.prior, ball.centre.covariance
        first, second = m + self.bias, m - self.bias
        varying = float(self.environmental @ covariance @ self.environmental)
        if first * second >= 0 or not varying:
            return []
        if not (log_ratio := math.log(-prior * first / ((1 - prior) * second))):
            return []
        variance = (first**2 - second**2) / (2 * log_ratio)
        scale = math.sqrt(max(variance - self._deviation(0 * covariance) ** 2, 0) / varying)
        return [scale] if ball.scales[0] < scale < ball.scales[1] else []


def _length(vector: Tensor) -> float:
    return math.hypot(*vector.tolist())
