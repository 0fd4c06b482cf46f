"""SimCLR's random views of a batch of images, made on its device (Chen et al., 2020, B.9)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

LEAST_AREA = 0.08  # of a crop
JITTER, HUE = 0.4, 0.1  # of brightness, contrast and saturation; and in turns of the colour wheel
JITTERED, GREY = 0.8, 0.2  # shares of the views
LUMA = 0.299, 0.587, 0.114


def random_views(x: Tensor, mirror: bool) -> Tensor:
    """Crops and recolours each image in [0, 1] in its own way."""

    def uniform(low: float, high: float) -> Tensor:
        return x.new_empty(len(x), 1, 1, 1).uniform_(low, high)

    area, ratio = uniform(LEAST_AREA, 1), uniform(math.log(3 / 4), math.log(4 / 3)).exp()
    sides = torch.cat([area * ratio, area / ratio], 1).sqrt().clamp(max=1).flatten(1)
    centres = (1 - sides) * torch.empty_like(sides).uniform_(-1, 1)
    if mirror:
        sides[:, 0] *= torch.where(uniform(0, 1) < 0.5, -1, 1).flatten()
    theta = torch.cat([sides.diag_embed(), centres[..., None]], 2)
    grid = affine_grid(theta, list(x.shape), align_corners=False)
    x = grid_sample(x, grid, padding_mode="border", align_corners=False)

    jittered = (x * uniform(1 - JITTER, 1 + JITTER)).clamp(0, 1)
    mean = _grey(jittered).mean((2, 3), keepdim=True)
    jittered = mean.lerp(jittered, uniform(1 - JITTER, 1 + JITTER)).clamp(0, 1)
    jittered = _grey(jittered).lerp(jittered, uniform(1 - JITTER, 1 + JITTER))
    if x.shape[1] == 3:  # turns each colour about the grey axis (Rodrigues' formula)
        angle, axis = math.tau * uniform(-HUE, HUE), jittered.mean(1, keepdim=True)
        across = (jittered.roll(1, 1) - jittered.roll(-1, 1)) / math.sqrt(3)
        jittered = axis + (jittered - axis) * angle.cos() + across * angle.sin()
    x = jittered.clamp(0, 1).where(uniform(0, 1) < JITTERED, x)
    return _grey(x).where(uniform(0, 1) < GREY, x)


def _grey(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    return LUMA[0] * x[:, :1] + LUMA[1] * x[:, 1:2] + LUMA[2] * x[:, 2:]
