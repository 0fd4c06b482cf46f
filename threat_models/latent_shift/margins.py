"""A linear head under z -> z + D z + b, with |D| <= kappa and |b| <= rho, in a frame's coordinates.

A margin m against a rival, with weights w in those coordinates, becomes m + w.(D z + b). Its least
is m - |w| (kappa |z| + rho), at the step of that length against w.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from harness.threat_models.latent_shift.frame import LatentFrame

STEPS = 60
STARTS = 5  # start from this many pairs of classes, and as many random shifts
RIVALS = 16  # of each example that the search follows: those that a shift could favour most
ROUNDINGS = 32  # a safe margin exceeds this many rounding errors, in the inputs' precision


@dataclass(frozen=True)
class Shift:
    """D = directions @ matrix and b = directions @ offset, for orthonormal `directions`."""

    directions: Tensor
    matrix: Tensor
    offset: Tensor

    @classmethod
    def validate(cls, size: int, kappa: float, rho: float, witness: Any) -> "Shift":
        """Builds the shift of an attack's pair (D, b), or raises if it lies outside the set."""
        matrix, offset = (torch.as_tensor(part).detach().double().cpu() for part in witness)
        shift = cls(torch.eye(size, dtype=torch.float64), matrix, offset)
        if (matrix.shape, offset.shape) != ((size, size), (size,)) or not shift.within(kappa, rho):
            raise ValueError(f"it must give (D, b) in {size} dimensions, within kappa and rho")
        return shift

    def steps(self, z: Tensor) -> Tensor:
        return (z @ self.matrix.T + self.offset) @ self.directions.T

    def within(self, kappa: float, rho: float) -> bool:
        stretch = float(torch.linalg.matrix_norm(self.directions @ self.matrix, 2))
        move = float((self.directions @ self.offset).norm())
        return stretch <= kappa * (1 + 1e-9) and move <= rho * (1 + 1e-9)

    def stored(self) -> dict[str, Any]:
        return {name: tensor.tolist() for name, tensor in vars(self).items()}


class Margins:
    def __init__(
        self, frame: LatentFrame, weight: Tensor, bias: Tensor, x: Tensor, y: Tensor
    ) -> None:
        inputs = x.flatten(1).double().cpu()
        scores = inputs @ weight.T + bias
        self.y, self.z, self.weight = y, frame.coordinates(x), weight @ frame.writes
        self.own = one_hot(y, len(weight)).bool()
        self.margins = scores.gather(1, y[:, None]) - scores
        exact = "donot_use_mm_for_euclid_dist"
        self.slopes = torch.cdist(self.weight, self.weight, compute_mode=exact)[y]
        # Bounds on a score's rounding error: before a shift, and per unit of shift.
        rounding = ROUNDINGS * torch.finfo(x.dtype).eps
        self.error = rounding * (inputs.abs() @ weight.abs().T + bias.abs()).amax(1, keepdim=True)
        self.error_per_step = rounding * (weight.abs() @ frame.writes.norm(dim=1)).max()

    def reach(self, kappa: float, rho: float) -> Tensor:
        """Returns the length of the longest step that each example can be moved by."""
        lengths: Tensor = self.z.norm(dim=1, keepdim=True)
        return kappa * lengths + rho

    def least(self, kappa: float, rho: float) -> Tensor:
        """Returns the worst-case margin, by example and rival class."""
        lost = (self.slopes + self.error_per_step) * self.reach(kappa, rho) + self.error
        return torch.where(self.own, torch.inf, self.margins - lost)

    def safe(self, kappa: float, rho: float) -> Tensor:
        return self.least(kappa, rho).amin(1) > 0

    def own_worst_steps(self, kappa: float, rho: float) -> Tensor:
        """Returns each example's worst step. Different examples may need different shifts."""
        rival = self.least(kappa, rho).argmin(1)
        against = normalize(self.weight[rival] - self.weight[self.y], eps=1e-300)
        return against * self.reach(kappa, rho)

    def attack(self, kappa: float, rho: float, earlier: list[Shift]) -> Shift:
        """Finds one shift for all examples, by projected ascent from several starts at once.

        Only steps in the span of the classes' differences change a margin.
        """
        directions = torch.linalg.svd(self.weight[1:] - self.weight[0], False).Vh.T
        weight = self.weight @ directions
        matrix, offset = self._starts(weight)
        rivals = self.least(kappa, rho).topk(min(RIVALS, len(weight) - 1), largest=False).indices
        margins = self.margins.gather(1, rivals)
        gaps = weight[self.y, None] - weight[rivals]

        def least_margin(steps: Tensor) -> Tensor:
            return (margins + torch.einsum("...nk,nrk->...nr", steps, gaps)).amin(-1)

        best, fewest = earlier, len(self.y) + 1
        for shift in earlier:
            fewest = int((least_margin(shift.steps(self.z) @ directions) > 0).sum())
        scale = float((self.slopes * self.reach(kappa, rho)).mean()) or 1.0
        optimiser = torch.optim.Adam([matrix.requires_grad_(), offset.requires_grad_()])
        for step in range(STEPS):
            moves = kappa * self.z @ matrix.mT + rho * offset[:, None]
            lead = least_margin(moves)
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

    def _starts(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Returns starting shifts: moves from a class to its nearest rivals, and random ones.

        With two classes and kappa = 0, they include the exact worst shift.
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
