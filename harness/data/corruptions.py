"""Graded corruptions of test images, similar to CIFAR-10-C's but not identical."""

import io
from typing import Literal

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from harness.contracts.splits import Split, as_float
from harness.errors import InputError
from harness.utils.cache import seed_from

Corruption = Literal["noise", "blur", "contrast", "pixelate", "jpeg", "label_shift"]
JPEG_QUALITY = (70, 45, 25, 15, 8)


def corrupt(test: Split, corruption: Corruption, severity: int) -> Split:
    generator = torch.Generator().manual_seed(seed_from("corruption"))
    if corruption == "label_shift":  # the last class is kept 4^severity times less often
        chance = 4.0 ** (-severity * test.y / test.y.max().clamp(min=1))
        return test[torch.rand(len(test), generator=generator) < chance]
    x = as_float(test.x)
    if x.ndim != 4 or x.shape[1] not in (1, 3) or not 0 <= x.min() <= x.max() <= 1:
        raise InputError(f"{corruption} is for images, as bytes or in [0, 1], not these inputs.")
    x = _changed(x, corruption, severity, generator).clamp(0, 1)
    return test.with_computed((255 * x).round().byte() if test.x.dtype == torch.uint8 else x)


def _changed(x: Tensor, corruption: Corruption, severity: int, noise: torch.Generator) -> Tensor:
    from torchvision.transforms.functional import gaussian_blur

    side = min(x.shape[2:])
    if corruption == "noise":
        return x + 0.03 * severity * torch.randn(x.shape, generator=noise)
    if corruption == "blur":
        sigma = max(side / 32, 1) * (0.2 + 0.25 * severity)
        blurred: Tensor = gaussian_blur(x, 2 * round(3 * sigma) + 1, sigma)
        return blurred
    if corruption == "contrast":
        return torch.lerp(x.mean((2, 3), keepdim=True), x, 0.65**severity)
    if corruption == "pixelate":
        coarse = [max(round(length * (1 - 0.13 * severity)), 1) for length in x.shape[2:]]
        pixels: Tensor = interpolate(interpolate(x, coarse, mode="area"), x.shape[2:])
        return pixels
    return torch.stack([_jpeg(image, JPEG_QUALITY[severity - 1]) for image in x]).to(x.dtype)


def _jpeg(image: Tensor, quality: int) -> Tensor:
    from torchvision.transforms.functional import to_pil_image, to_tensor

    file = io.BytesIO()
    to_pil_image((255 * image).round().byte()).save(file, "JPEG", quality=quality)
    decoded: Tensor = to_tensor(Image.open(file))
    return decoded
