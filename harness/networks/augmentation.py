"""Random changes to a batch of training images, made on its device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

PADDING = 4  # pixels
LUMA = 0.299, 0.587, 0.114


def shift_and_mirror(x: Tensor) -> Tensor:
    count, _, height, width = x.shape
    top, left = torch.randint(2 * PADDING + 1, (2, count, 1), device=x.device)
    rows, columns = top + torch.arange(height).to(top), left + torch.arange(width).to(top)
    columns = torch.where(torch.rand(count, 1, device=x.device) < 0.5, columns, columns.flip(1))
    cropped = pad(x, [PADDING] * 4).take_along_dim(rows[:, None, :, None], 2)
    return cropped.take_along_dim(columns[:, None, None, :], 3)


@dataclass(frozen=True)
class Views:
    """Crops and recolours each image in [0, 1] in its own way."""

    least_area: float  # of a crop
    jitter: float  # of brightness, contrast and saturation
    hue: float  # in turns of the colour wheel
    jittered: float  # the share of the views
    grey: float

    def __call__(self, x: Tensor, mirror: bool = True) -> Tensor:
        def uniform(low: float, high: float) -> Tensor:
            return x.new_empty(len(x), 1, 1, 1).uniform_(low, high)

        area, ratio = uniform(self.least_area, 1), uniform(math.log(3 / 4), math.log(4 / 3)).exp()
        sides = torch.cat([area * ratio, area / ratio], 1).sqrt().clamp(max=1).flatten(1)
        centres = (1 - sides) * torch.empty_like(sides).uniform_(-1, 1)
        if mirror:
            sides[:, 0] *= torch.where(uniform(0, 1) < 0.5, -1, 1).flatten()
        theta = torch.cat([sides.diag_embed(), centres[..., None]], 2)
        grid = affine_grid(theta, list(x.shape), align_corners=False)
        x = grid_sample(x, grid, padding_mode="border", align_corners=False)

        low, high = 1 - self.jitter, 1 + self.jitter
        jittered = (x * uniform(low, high)).clamp(0, 1)
        mean = _grey(jittered).mean((2, 3), keepdim=True)
        jittered = mean.lerp(jittered, uniform(low, high)).clamp(0, 1)
        jittered = _grey(jittered).lerp(jittered, uniform(low, high))
        if x.shape[1] == 3:  # turns each colour about the grey axis (Rodrigues' formula)
            angle, axis = math.tau * uniform(-self.hue, self.hue), jittered.mean(1, keepdim=True)
            across = (jittered.roll(1, 1) - jittered.roll(-1, 1)) / math.sqrt(3)
            jittered = axis + (jittered - axis) * angle.cos() + across * angle.sin()
        x = jittered.clamp(0, 1).where(uniform(0, 1) < self.jittered, x)
        return _grey(x).where(uniform(0, 1) < self.grey, x)


simclr_views = Views(0.08, 0.4, 0.1, 0.8, 0.2)  # Chen et al., 2020, B.9
domainbed_views = Views(0.7, 0.3, 0.3, 1, 0.1)  # Gulrajani and Lopez-Paz, 2021


def _grey(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    return LUMA[0] * x[:, :1] + LUMA[1] * x[:, 1:2] + LUMA[2] * x[:, 2:]
