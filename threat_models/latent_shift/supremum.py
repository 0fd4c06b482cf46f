"""The exact worst excess squared risk of a linear predictor in the latent model, and its witness.

A test domain (A, b) has the adjustment error D = A' W - I, where W is the mean training whitener.
The score w.x + c, with w = W beta, then errs by v.latent + c, where v = (I + D) beta - beta*. So
the excess risk is |v|^2 + (v.b + c)^2. S projects on the directions whose mean is still in
training, and M on the others. The set: |S D S| <= kappa, |M D S| <= B, |D M| <= L, |b| <= rho.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.threat_models.latent_shift.generator import Domain, LatentModel

ROUNDING = 1e-9


@dataclass(frozen=True)
class ErrorSet:
    model: LatentModel
    kappa: float
    new_variation: float  # B
    spill: float  # L
    rho: float

    def supremum(self, beta: Tensor, bias: float = 0) -> float:
        """Returns the worst risk. D's blocks are independent, and each lengthens v by its bound."""
        (u, w), (p, q) = self._parts(beta), self._parts(self.model.coefficients)
        still = (u - p).norm() + self.kappa * u.norm()
        moving = (w - q).norm() + self.new_variation * u.norm()
        length = float(torch.hypot(still, moving) + self.spill * w.norm())
        return length**2 + (self.rho * length + abs(bias)) ** 2

    def witness(self, beta: Tensor, bias: float = 0) -> Domain:
        still, moving = self.model.subspaces
        (u, w), (p, q) = self._parts(beta), self._parts(self.model.coefficients)
        away = self.kappa * still @ _unit(u - p) + self.new_variation * moving @ _unit(w - q)
        error = torch.outer(away, still @ _unit(u))
        direction = _unit(beta + error @ beta - self.model.coefficients)
        error += self.spill * torch.outer(direction, moving @ _unit(w))
        mixing = torch.linalg.solve(self.model.whitener, (torch.eye(len(beta)) + error).T)
        return Domain(mixing, math.copysign(self.rho, bias) * direction)

    def __contains__(self, domain: Domain) -> bool:
        still, moving = self.model.subspaces
        error = domain.mixing.T @ self.model.whitener - torch.eye(len(domain.mean))
        blocks = (still.T @ error @ still, moving.T @ error @ still, error @ moving)
        sizes = [*(torch.linalg.matrix_norm(block, 2) for block in blocks), domain.mean.norm()]
        limits = (self.kappa, self.new_variation, self.spill, self.rho)
        rounding = ROUNDING * (1 + max(limits))
        return all(size <= limit + rounding for size, limit in zip(sizes, limits, strict=True))

    @property
    def dare(self) -> Tensor:
        """Returns DARE's solution on a regression's whole population: p = S beta*."""
        still, _ = self.model.subspaces
        return still @ still.T @ self.model.coefficients

    def published(self) -> float | None:
        """Returns the bound F of Rosenfeld et al. (2022) on DARE's risk, if all |D p| <= |p|."""
        if math.hypot(self.kappa, self.new_variation) > 1 + ROUNDING:
            return None
        p, q = (float(part.norm()) for part in self._parts(self.model.coefficients))
        return (1 + self.rho**2) * (p**2 + q**2 + 2 * self.new_variation * p * q)

    def minimax(self) -> Tensor | None:
        """Returns the minimax predictor, where it is known to be a multiple of DARE's."""
        if not self.kappa <= 1 <= self.spill:
            return None
        p, q = (float(part.norm()) for part in self._parts(self.model.coefficients))
        curvature = ((1 - self.kappa) ** 2 + self.new_variation**2) * p
        gain = (1 - self.kappa) * p - self.new_variation * q
        return (min(max(gain / curvature, 0), 1) if curvature else 1) * self.dare

    def _parts(self, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Returns beta's coordinates in each subspace."""
        still, moving = self.model.subspaces
        return beta @ still, beta @ moving


def _unit(vector: Tensor) -> Tensor:
    """Normalises a vector. For 0, it returns an arbitrary unit vector."""
    length = float(vector.norm())
    return vector / length if length else torch.eye(len(vector), dtype=vector.dtype)[0]
