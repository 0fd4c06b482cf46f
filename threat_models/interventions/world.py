"""The latent Gaussian model (Rosenfeld, Ravikumar and Risteski, 2021). All in float64.

y = +-1; z_c ~ N(y mu_c, s_c^2 I) everywhere; z_e ~ N(y mu_e, Sigma_e) by environment; x = f(z).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from harness import Population

SLOPE = 0.2


@dataclass(frozen=True)
class Environment:
    mean: Tensor
    covariance: Tensor

    @cached_property
    def root(self) -> Tensor:
        root: Tensor = torch.linalg.cholesky(self.covariance)
        return root


@dataclass(frozen=True)
class Noise:
    """Standard normal draws and labels, from which any environment's inputs can be made."""

    sign: Tensor  # of the label, as a column
    invariant: Tensor
    environmental: Tensor

    @property
    def y(self) -> Tensor:
        return (self.sign[:, 0] > 0).long()


@dataclass(frozen=True)
class World:
    prior: float  # of class 1, which is y = +1
    invariant_mean: Tensor
    invariant_deviation: float
    environments: list[Environment]  # of the training data
    layers: list[Tensor]  # of f, with a leaky ReLU after each if there are several
    typical_norm: float = 1  # of an environment's mean, as the generator draws them
    typical_deviation: float = 1

    @property
    def d_c(self) -> int:
        return len(self.invariant_mean)

    @property
    def d_e(self) -> int:
        return len(self.environments[0].mean)

    @property
    def linear(self) -> bool:
        return len(self.layers) == 1

    @property
    def log_odds(self) -> float:
        return math.log(self.prior / (1 - self.prior))

    @property
    def invariant_weights(self) -> Tensor:
        """Returns the optimal invariant weights on all latents. The bias is the log odds."""
        own = 2 * self.invariant_mean / self.invariant_deviation**2
        return torch.cat([own, own.new_zeros(self.d_e)])

    def mix(self, z: Tensor) -> Tensor:
        for layer in self.layers:
            z = z @ layer.T if self.linear else leaky_relu(z @ layer.T, SLOPE)
        return z

    def unmix(self, x: Tensor) -> Tensor:
        for inverse in self._inverses:
            x = (x if self.linear else leaky_relu(x, 1 / SLOPE)) @ inverse.to(x.device).T
        return x

    @cached_property
    def _inverses(self) -> list[Tensor]:
        return [layer.inverse() for layer in reversed(self.layers)]

    def noise(self, count: int, stream: np.random.Generator) -> Noise:
        sign = np.where(stream.random((count, 1)) < self.prior, 1.0, -1.0)
        normal = (stream.standard_normal((count, d)) for d in (self.d_c, self.d_e))
        return Noise(torch.from_numpy(sign), *map(torch.from_numpy, normal))

    def inputs(self, noise: Noise, mean: Tensor, root: Tensor) -> Tensor:
        """Makes inputs with this mean (or a mean per draw) and the covariance root @ root.T."""
        invariant = self.invariant_mean + self.invariant_deviation * noise.invariant
        environmental = mean + noise.environmental @ root.T
        return self.mix(noise.sign * torch.cat([invariant, environmental], 1))

    def population(self) -> Population:
        [mixing] = self.layers
        return self.latent_population().project(mixing.T)

    def latent_population(self) -> Population:
        own = self.invariant_deviation**2 * torch.eye(self.d_c, dtype=torch.float64)
        means = torch.stack([torch.cat([self.invariant_mean, e.mean]) for e in self.environments])
        latent = torch.stack([torch.block_diag(own, e.covariance) for e in self.environments])
        prior = torch.tensor([1 - self.prior, self.prior], dtype=torch.float64)
        return Population(torch.stack([-means, means], 1), latent, prior)
