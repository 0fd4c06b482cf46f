"""Optimisers: L-BFGS to convergence for a linear head, and Adam for anything else."""

import math
from collections.abc import Callable

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from harness import train_loop
from harness.methods.learners.batches import BatchSource
from harness.methods.learners.predictor import Head

TYPICAL_CURVATURE = 0.03  # of the loss per example: p (1 - p), averaged
ADVICE = "Lower 'lr', or scale the inputs."

pools = ThreadpoolController()


def linear_head(
    source: BatchSource, n_classes: int, l2: float, within: Tensor | None = None
) -> Head:
    """Make a head in a basis M with M' (c E[x x'] + l2 I) M = I, where descent needs few steps.

    If `within` is given, the weights and bias are restricted to the span of its columns.
    """
    hessian = TYPICAL_CURVATURE * source.second_moment()
    hessian.diagonal().add_(l2)
    hessian = hessian if within is None else within.T @ hessian @ within
    # Rescale each input first, so that the floor on the spectrum does not depend on units.
    scale = torch.where(hessian.diagonal() > 0, hessian.diagonal().rsqrt(), 1)
    spread, axes = torch.linalg.eigh(scale[:, None] * hessian * scale)
    basis = scale[:, None] * axes * spread.clamp(min=1e-8).rsqrt()
    basis = basis if within is None else within @ basis
    return Head(len(basis) - 1, n_classes, basis, basis)


def lbfgs(
    loss: Callable[[], Tensor], coordinates: nn.Parameter, steps: int, tolerance: float
) -> None:
    """Minimise the loss in place, stopping once a step gains less than `tolerance`."""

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
    if not math.isfinite(found.fun):
        raise ValueError(f"the loss became {found.fun}. {ADVICE}")


def cosine(step: int, total: int) -> float:
    return (1 + math.cos(math.pi * step / total)) / 2


def adam(
    loss: Callable[[], Tensor], module: nn.Module, steps: range, total: int, lr: float
) -> None:
    """Run these steps out of `total` with a fresh Adam and a cosine learning rate."""
    train_loop(
        torch.optim.Adam(module.parameters(), lr),
        lambda _: loss(),
        steps,
        lambda step: lr * cosine(step, total),
        ADVICE,
    )
