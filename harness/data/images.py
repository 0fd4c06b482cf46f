"""Image tables in the Hugging Face hub's layout, decoded to tensors."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from harness.errors import InputError, first_line

LARGEST = 16 * 2**30  # bytes of decoded pixels in one split


def decode(cells: Iterable[dict[str, Any]], count: int, size: int | None = None) -> Tensor:
    """Cells of {bytes, path} as uint8 (n, channels, height, width): grey if all are, else RGB."""
    pixels = np.empty((0, 1, 1, 1), np.uint8)
    colour = False
    for row, cell in enumerate(cells):
        try:
            with Image.open(io.BytesIO(cell["bytes"]) if cell["bytes"] else cell["path"]) as image:
                colour |= image.mode not in ("1", "L")
                rgb = image.convert("RGB")
        except (OSError, TypeError) as error:
            raise InputError(
                f"image {row} cannot be read ({first_line(error)}). Replace or remove it."
            ) from error
        if size is not None:
            rgb = rgb.resize((size, size), Image.Resampling.BICUBIC)
        shape = (3, rgb.height, rgb.width)
        if row == 0:
            if (needed := count * 3 * rgb.height * rgb.width) > LARGEST:
                raise InputError(
                    f"the images would take {needed / 2**30:.0f} GiB, and the limit is "
                    f"{LARGEST // 2**30}. Set a smaller 'size', or take a slice of the split."
                )
            pixels = np.empty((count, *shape), np.uint8)
        if shape != pixels.shape[1:]:
            raise InputError(
                f"image {row} is {rgb.width}x{rgb.height}, unlike those before it. "
                "Set 'size' to resize them all."
            )
        pixels[row] = np.asarray(rgb).transpose(2, 0, 1)
    return torch.from_numpy(pixels if colour else pixels[:, :1])
