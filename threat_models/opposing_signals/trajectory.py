"""One training run, with every example's loss at every step, and the groups that it shows."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import torch
from torch import Tensor

from harness import ContractError, track
from harness.threat_models.opposing_signals.descent import Descent
from harness.threat_models.opposing_signals.landscape import Landscape


@dataclass(frozen=True)
class Trajectory:
    losses: Tensor  # by step and example
    sharpness: dict[int, float]  # by step
    burn_in: int
    share: float  # of the examples, in each group

    @cached_property
    def swings(self) -> Tensor:
        """Returns Z[t, i] = (l_i(t + 1) - 2 l_i(t) + l_i(t - 1)) / 2, 0 for a steady fall."""
        return self.losses[self.burn_in :].diff(2, dim=0) / 2

    @cached_property
    def groups(self) -> tuple[Tensor, Tensor]:
        """Returns the two ends of Z's top right singular vector, strongest example first."""
        vector = torch.linalg.svd(self.swings, full_matrices=False).Vh[0]
        vector = vector * vector[vector.abs().argmax()].sign()
        order = vector.argsort(descending=True, stable=True)
        size = max(int(self.share * len(order)), 1)
        return order[:size], order.flip(0)[:size]

    def mean_loss(self, rows: Tensor) -> Tensor:
        return self.losses[:, rows].mean(1)

    def amplitude(self, rows: Tensor) -> float:
        return float(self.swings[:, rows].std())

    @property
    def correlation(self) -> float | None:
        """Correlates the two groups' changes in loss from step to step."""
        changes = torch.stack([self.mean_loss(rows)[self.burn_in :].diff() for rows in self.groups])
        value = float(changes.corrcoef()[0, 1])
        return value if math.isfinite(value) else None

    @property
    def rises(self) -> int:
        return int((self.losses.mean(1).diff() > 0).sum())

    @property
    def late_sharpness(self) -> float:
        """Returns the median sharpness over the last two thirds of the steps."""
        return median(v for step, v in self.sharpness.items() if 3 * step >= len(self.losses) - 1)


def train(
    descent: Descent, landscape: Landscape, steps: int, probes: int
) -> tuple[Tensor, dict[int, float]]:
    """Trains, and returns every step's losses and the sharpness at the probed steps."""
    probed = {round(steps * probe / (probes - 1)) for probe in range(probes)}
    weights, losses, sharpness = landscape.start, [], {}
    path = descent.model_copy(deep=True).descend(weights.clone(), lambda w: landscape.at(w)[1])
    for step in track(range(steps + 1), "steps"):
        if step:
            moved = next(path, None)
            if not (isinstance(moved, Tensor) and moved.shape == weights.shape):
                raise ContractError(f"at step {step}, descend() gave no vector of the weights")
            weights = moved.detach()
        losses.append(landscape.at(weights)[0].double().cpu())
        if not losses[-1].isfinite().all():
            raise ContractError(f"the loss diverged at step {step}. Lower the learning rate.")
        if step in probed:
            sharpness[step] = landscape.sharpness(weights)
    return torch.stack(losses), sharpness
