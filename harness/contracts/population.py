"""A training distribution that is known exactly."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Population:
    """Equally large groups, in each of which every class is Gaussian. In float64."""

    mean: Tensor  # (groups, classes, inputs)
    covariance: Tensor  # (groups, inputs, inputs), the same for every class
    prior: Tensor  # (classes,), the same in every group

    def to(self, device: torch.device) -> "Population":
        """Copies it to a device."""
        return Population(*(tensor.to(device, copy=True) for tensor in vars(self).values()))

    def project(self, basis: Tensor) -> "Population":
        """The population of x @ basis."""
        return Population(self.mean @ basis, basis.T @ self.covariance @ basis, self.prior)
