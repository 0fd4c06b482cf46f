"""Image files and the image cells of tables, decoded to tensors."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from harness.errors import InputError, first_line
from harness.utils.cache import cached, digest
from harness.utils.hardware import require_memory

Named = tuple[str, Callable[[], Image.Image]]  # an image's name, and a function that opens it


def decode(cells: Iterable[dict[str, Any]], count: int, size: int | None = None) -> Tensor:
    """Decode cells of {bytes, path}, the form in which the Hugging Face hub stores images."""
    sources = (io.BytesIO(cell["bytes"]) if cell["bytes"] else cell["path"] for cell in cells)
    named = ((f"image {row}", partial(Image.open, source)) for row, source in enumerate(sources))
    return stack(named, count, size)


def read_files(files: Sequence[Path], size: int | None) -> Tensor:
    named = [(str(file), partial(Image.open, file)) for file in files]
    return cached_images(lambda: {"x": stack(named, len(files), size)}, size, *files)["x"]


def cached_images(decoded: Callable[[], dict[str, Tensor]], *key: object) -> dict[str, Tensor]:
    """Cache decoded images, since a suite of many shifts reads the same ones for each shift."""
    return cached("decoded", digest(Path(__file__), *key), decoded)


def stack(images: Iterable[Named], count: int, size: int | None) -> Tensor:
    """Stack images as uint8 (n, channels, height, width): grey if all are grey, else RGB."""
    pixels = np.empty((0, 1, 1, 1), np.uint8)
    colour = False
    for row, (name, opened) in enumerate(images):
        try:
            with opened() as image:
                if image.mode.startswith(("I", "F")):  # Pillow would clip it, and not scale it
                    raise ValueError("it has more than 8 bits a pixel")
                colour |= image.mode not in ("1", "L")
                rgb = image.convert("RGB")
        except Exception as error:  # each decoder raises its own type
            raise InputError(
                f"{name} cannot be read ({first_line(error)}). Replace or remove it."
            ) from error
        if size is not None:
            rgb = rgb.resize((size, size), Image.Resampling.BICUBIC)
        shape = (3, rgb.height, rgb.width)
        if row == 0:
            advice = "Set a smaller 'size', or take fewer of them."
            require_memory(count * math.prod(shape), "the images", advice)
            pixels = np.empty((count, *shape), np.uint8)
        if shape != pixels.shape[1:]:
            raise InputError(
                f"{name} is {rgb.width}x{rgb.height}, unlike those before it. "
                "Set 'size' to resize them all."
            )
        pixels[row] = np.asarray(rgb).transpose(2, 0, 1)
    return torch.from_numpy(pixels if colour else pixels[:, :1])


def match_channels(parts: Sequence[Tensor]) -> list[Tensor]:
    """Give all parts the same channels, converting grey to colour if any part is in colour."""
    if len({part.shape[2:] for part in parts}) > 1:
        raise InputError("the images differ in size. Set 'size' to resize them all.")
    channels = max(part.shape[1] for part in parts)
    return [part.expand(-1, channels, -1, -1) for part in parts]
