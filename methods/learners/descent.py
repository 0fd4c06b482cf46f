"""Minimising an objective: to convergence for a linear head, else by Adam's steps."""

import math
from collections.abc import Callable

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from harness.methods.learners.batches import Source
from harness.methods.learners.predictor import Head

TYPICAL_CURVATURE = 0.03  # of the loss per example: p (1 - p), averaged

pools = ThreadpoolController()


def linear_head(source: Source, n_classes: int, l2: float, within: Tensor | None = None) -> Head:
    """In a basis M with M' (c E[x x'] + l2 I) M = I, where descent needs few steps.

    The columns of `within` span the weights, with their bias, that it may take.
    """
    hessian = TYPICAL_CURVATURE * source.second_moment()
    hessian.diagonal().add_(l2)
    hessian = hessian if within is None else within.T @ hessian @ within
    # Each input's own scale first, so that the floor on the spectrum does not depend on units.
    scale = torch.where(hessian.diagonal() > 0, hessian.diagonal().rsqrt(), 1)
    spread, axes = torch.linalg.eigh(scale[:, None] * hessian * scale)
    basis = scale[:, None] * axes * spread.clamp(min=1e-8).rsqrt()
    basis = basis if within is None else within @ basis
    return Head(len(basis) - 1, n_classes, basis, basis)


def lbfgs(
    loss: Callable[[], Tensor], coordinates: nn.Parameter, steps: int, tolerance: float
) -> None:
    """In place. It stops once a step gains less than `tolerance`."""

    def move(point: NDArray[np.float64]) -> None:
        coordinates.data.copy_(torch.from_numpy(point).view_as(coordinates))

    def evaluate(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        move(point)
        value = loss()
        return value.item(), torch.autograd.grad(value, coordinates)[0].flatten().numpy(force=True)

    start = coordinates.flatten().numpy(force=True).copy()
    # SciPy's idle threads would spin on the cores that torch needs.
    with pools.select(internal_api="openblas").limit(limits=1):
        found = scipy.optimize.minimize(
            evaluate,
            start,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": steps, "maxcor": 20, "ftol": tolerance, "gtol": 1e-9},
        )
    move(found.x)
    _require_finite(found.fun)


def adam(
    loss: Callable[[], Tensor], module: nn.Module, steps: range, total: int, lr: float
) -> None:
    """With a fresh state, over these steps of a rate that falls as a cosine."""
    optimiser = torch.optim.Adam(module.parameters(), lr)
    for step in steps:
        optimiser.param_groups[0]["lr"] = lr * (1 + math.cos(math.pi * step / total)) / 2
        value = loss()
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        if step % 100 == 0 or step == steps[-1]:
            _require_finite(value.item())


def _require_finite(value: float) -> None:
    if not math.isfinite(value):
        raise ValueError(f"the loss became {value}. Lower 'lr', or scale the inputs.")
