"""A linear head under z -> z + D z + b, with |D| <= kappa and |b| <= rho, in a frame's coordinates.

A margin m against a rival, with weights w in those coordinates, becomes m + w.(D z + b). Its least
is m - |w| (kappa |z| + rho), at the step of that length against w.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from harness.threat_models.latent_shift.frame import Frame

STEPS = 60
STARTS = 5  # pairs of classes from which to climb, and as many random shifts
ROUNDINGS = 32  # that a margin must outlast, in the precision of the inputs


@dataclass(frozen=True)
class Shift:
    """D = directions @ matrix and b = directions @ offset, for orthonormal `directions`."""

    directions: Tensor
    matrix: Tensor
    offset: Tensor

    def steps(self, z: Tensor) -> Tensor:
        return (z @ self.matrix.T + self.offset) @ self.directions.T

    def within(self, kappa: float, rho: float) -> bool:
        stretch = float(torch.linalg.matrix_norm(self.directions @ self.matrix, 2))
        move = float((self.directions @ self.offset).norm())
        return stretch <= kappa * (1 + 1e-9) and move <= rho * (1 + 1e-9)

    def stored(self) -> dict[str, Any]:
        return {name: tensor.tolist() for name, tensor in vars(self).items()}


class Margins:
    def __init__(self, frame: Frame, weight: Tensor, bias: Tensor, x: Tensor, y: Tensor) -> None:
        inputs = x.flatten(1).double().cpu()
        scores = inputs @ weight.T + bias
        self.y, self.z, self.weight = y, frame.coordinates(x), weight @ frame.writes
        self.own = one_hot(y, len(weight)).bool()
        self.margins = scores.gather(1, y[:, None]) - scores
        exact = "donot_use_mm_for_euclid_dist"
        self.slopes = torch.cdist(self.weight, self.weight, compute_mode=exact)[y]
        # What a score is summed from, before a shift and for each unit of one.
        rounding = ROUNDINGS * torch.finfo(x.dtype).eps
        self.blur = rounding * (inputs.abs() @ weight.abs().T + bias.abs()).amax(1, keepdim=True)
        self.blur_per_step = rounding * (weight.abs() @ frame.writes.norm(dim=1)).max()

    def reach(self, kappa: float, rho: float) -> Tensor:
        """How long a step each example can be made to take."""
        lengths: Tensor = self.z.norm(dim=1, keepdim=True)
        return kappa * lengths + rho

    def least(self, kappa: float, rho: float) -> Tensor:
        """By example and rival."""
        lost = (self.slopes + self.blur_per_step) * self.reach(kappa, rho) + self.blur
        return torch.where(self.own, torch.inf, self.margins - lost)

    def safe(self, kappa: float, rho: float) -> Tensor:
        return self.least(kappa, rho).amin(1) > 0

    def own_worst_steps(self, kappa: float, rho: float) -> Tensor:
        """Each is the step of some member of the set, though not all of the same one."""
        rival = self.least(kappa, rho).argmin(1)
        against = normalize(self.weight[rival] - self.weight[self.y], eps=1e-300)
        return against * self.reach(kappa, rho)

    def attack(self, kappa: float, rho: float, earlier: list[Shift]) -> Shift:
        """One shift for all examples, by projected ascent from several starts at once.

        Only steps in the span of the classes' differences change a margin.
        """
        directions = torch.linalg.svd(self.weight[1:] - self.weight[0], False).Vh.T
        weight = self.weight @ directions
        matrix, offset = self._starts(weight)
        best, fewest = earlier, len(self.y) + 1
        for shift in earlier:
            fewest = int((self._lead(shift.steps(self.z) @ self.weight.T) > 0).sum())
        scale = float((self.slopes * self.reach(kappa, rho)).mean()) or 1.0
        optimiser = torch.optim.Adam([matrix.requires_grad_(), offset.requires_grad_()])
        for step in range(STEPS):
            moves = kappa * self.z @ matrix.mT + rho * offset[:, None]
            lead = self._lead(moves @ weight.T)
            right, start = (lead > 0).sum(1).min(0)
            if right < fewest:
                found = (kappa * matrix[start].detach(), rho * offset[start].detach())
                best, fewest = [Shift(directions, *found)], int(right)
            left = 1 - step / STEPS  # the step function is smoothed less and less
            optimiser.param_groups[0]["lr"] = 0.5 * left / self.z.shape[1] ** 0.5
            optimiser.zero_grad()
            (lead / (scale * (0.02 + 0.3 * left))).sigmoid().sum().backward()
            optimiser.step()
            with torch.no_grad():
                u, stretches, vh = torch.linalg.svd(matrix, False)
                matrix.copy_(u * stretches.clamp(max=1)[:, None] @ vh)
                offset /= offset.norm(dim=1, keepdim=True).clamp(min=1)
        return best[-1]

    def _lead(self, change: Tensor) -> Tensor:
        """The least margin of each example, once its scores have changed by so much."""
        own = change.gather(-1, self.y[:, None].expand(*change.shape[:-1], 1))
        return (self.margins + own - change).masked_fill(self.own, torch.inf).amin(-1)

    def _starts(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Whole moves from a class towards its nearest rivals; with two classes and no stretch,
        these include the exact worst.
        """
        n_classes = len(weight)
        distance = (self.margins / self.slopes).nan_to_num(0).masked_fill(self.own, torch.inf)
        pairs = torch.bincount(n_classes * self.y + distance.argmin(1), minlength=n_classes**2)
        chosen = pairs.argsort(descending=True, stable=True)[: min(STARTS, int((pairs > 0).sum()))]
        offset = normalize(weight[chosen % n_classes] - weight[chosen // n_classes], eps=1e-300)
        shape, generator = (weight.shape[1], self.z.shape[1]), torch.Generator().manual_seed(0)
        drawn = torch.randn(STARTS, *shape, generator=generator, dtype=weight.dtype)
        u, _, vh = torch.linalg.svd(drawn, False)
        matrix = torch.cat([weight.new_zeros(len(offset), *shape), u @ vh])
        return matrix, torch.cat([offset, normalize(drawn[:, :, 0])])
