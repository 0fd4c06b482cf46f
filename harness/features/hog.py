"""Histograms of oriented gradients (Dalal and Triggs, 2005), which need no learning."""

import math

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, pad

from harness.data import as_float
from harness.errors import InputError
from harness.features.step import Step
from harness.utils.mapped import map_rows

VALUES = 2**20  # pixels times directions in one pass, so that it stays in the processor's cache


class Hog(Step, kind="hog"):
    """The square root of the gradient's strength, in each direction and each cell of a grid."""

    directions: int = Field(12, ge=2, le=360)
    """The number of orientation bins, over the full circle."""
    cells: PositiveInt = 7
    """The number of cells along each side of the image."""
    deskew: bool = False
    """First centres each image and shears it upright; for light handwriting on black."""

    @property
    def learns(self) -> bool:
        return False

    def describe(self) -> str:
        grid = f"{self.directions} directions in {self.cells} x {self.cells} cells"
        return f"gradient histograms ({grid}{', deskewed' * self.deskew})"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        if train.ndim != 4:
            raise InputError(
                f"hog needs images, but its input has shape {tuple(train.shape)}. Make it the "
                "first step, on an image set."
            )
        if self.cells > (side := min(train.shape[2:])):
            raise InputError(f"these images have {side} pixels a side. Ask for no more.", "cells")
        rows = max(VALUES // (self.directions * math.prod(train.shape[2:])), 1)

        def histograms(block: Tensor) -> Tensor:
            parts = block.to(device).split(rows)
            return torch.cat([self._histograms(as_float(part).float()) for part in parts]).cpu()

        return map_rows(histograms, train), map_rows(histograms, test)

    def _histograms(self, images: Tensor) -> Tensor:
        grey = images.mean(1, keepdim=True)
        wide = pad(deskew(grey) if self.deskew else grey, [1] * 4, mode="replicate")
        across = wide[..., 1:-1, 2:] - wide[..., 1:-1, :-2]
        down = wide[..., 2:, 1:-1] - wide[..., :-2, 1:-1]
        # Each pixel's strength is shared between the two nearest directions.
        place, strength = down.atan2(across) * self.directions / math.tau, down.hypot(across)
        lower, share = place.floor().long(), place - place.floor()
        maps = grey.new_zeros(len(grey), self.directions, *grey.shape[2:])
        maps.scatter_(1, lower % self.directions, strength * (1 - share))
        maps.scatter_(1, (lower + 1) % self.directions, strength * share)
        pooled: Tensor = interpolate(maps, self.cells, mode="bilinear", antialias=True)
        return pooled.clamp(min=0).sqrt().flatten(1)


def deskew(grey: Tensor) -> Tensor:
    """Moves each image's centre of mass to the middle, and shears away its slant."""
    size = list(grey.shape)
    theta = torch.eye(2, 3, device=grey.device).repeat(len(grey), 1, 1)
    places = affine_grid(theta[:1], [1, *size[1:]], align_corners=False).flatten(0, 2)
    mass = grey.flatten(1).clamp(min=0)
    mass = mass / mass.sum(1, keepdim=True).clamp(min=1e-12)
    centre = mass @ places
    across, down = (places - centre[:, None]).unbind(2)
    theta[:, 0, 1] = (mass * across * down).sum(1) / (mass * down * down).sum(1).clamp(min=1e-6)
    theta[:, :, 2] = centre
    return grid_sample(grey, affine_grid(theta, size, align_corners=False), align_corners=False)
