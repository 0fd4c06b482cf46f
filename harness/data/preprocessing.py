"""What a Transformers model's own image processor does to the value of a pixel."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from harness.errors import InputError, first_line

PROBES = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (51, 102, 204)]


def preprocess(folder: Path, images: list[Image.Image]) -> Any:
    from transformers import AutoImageProcessor

    try:
        processor: Any = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return processor(images, return_tensors="pt")["pixel_values"].double().numpy()
    except Exception as error:  # each processor raises its own type
        raise InputError(f"its image processor cannot be run ({first_line(error)}).") from error


@dataclass(frozen=True)
class Preprocessing:
    """The model reads (x - mean) / std, for x in [0, 1], with its channels in this order."""

    mean: list[float]
    std: list[float]
    order: list[int]

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Measures it on plain colours: every family of models has settings of its own."""
        pixels = preprocess(folder, [Image.new("RGB", (32, 32), colour) for colour in PROBES])
        black, *primaries, mixed = pixels[..., pixels.shape[2] // 2, pixels.shape[3] // 2]
        slopes = np.array(primaries) - black  # a row for each of our channels
        order = np.abs(slopes).argmax(0)
        scale = slopes[order, range(len(order))]
        expected = black + scale * np.array(PROBES[-1])[order] / 255
        if sorted(order) != [0, 1, 2] or not np.allclose(mixed, expected, atol=1e-3 * scale.max()):
            raise InputError("its image processor does more than scale and order the channels.")
        ours = order.argsort()
        mean, std = (values[ours].round(6).tolist() for values in (-black / scale, 1 / scale))
        return cls(mean, std, order.tolist())
