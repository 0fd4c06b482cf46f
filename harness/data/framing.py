"""How an image is resized and cropped for a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from harness.errors import InputError

Shape = tuple[int, int]  # height and width
FILTERS = "bilinear", "bicubic", "nearest", "lanczos"
PROBE = 150, 200
FIXED = "fixed"  # in place of a Framing: the benchmark's own, which holds for every model


@dataclass(frozen=True)
class Framing:
    size: int | Shape | None  # a number is the shorter side
    crop: Shape | None = None  # from the centre
    filter: str = "bicubic"
    rounds: bool = False  # an odd margin, as torchvision does; Transformers rounds it down

    def resize(self, shape: Shape) -> Shape:
        if not isinstance(self.size, int):
            return self.size or shape
        height, width = (int(self.size * side / min(shape)) for side in shape)
        return height, width

    def box(self, shape: Shape) -> tuple[int, int, int, int]:
        """The crop of a resized image: left, top, right and bottom."""
        height, width = self.crop or shape
        margins = (shape[0] - height) / 2, (shape[1] - width) / 2
        top, left = (round(margin) if self.rounds else int(margin // 1) for margin in margins)
        return left, top, left + width, top + height

    @property
    def final(self) -> Shape | None:
        """The shape that it gives every image, if there is one."""
        return self.crop or (self.size if isinstance(self.size, tuple) else None)

    def __call__(self, image: Image.Image) -> Image.Image:
        shape = self.resize((image.height, image.width))
        resized = image.resize(shape[::-1], Image.Resampling[self.filter.upper()])
        return resized.crop(self.box(shape))

    @classmethod
    def of(cls, process: Callable[[Image.Image], Any]) -> Self | None:
        """Measures it on noise, as every family of models has settings of its own."""
        noise = Image.fromarray(np.random.default_rng(0).integers(256, size=PROBE, dtype=np.uint8))
        output = np.asarray(process(noise.convert("RGB")))[0]
        if (shape := (output.shape[0], output.shape[1])) == PROBE:
            return None

        def likeness(framing: Self) -> float:
            own = np.asarray(framing(noise))
            return np.corrcoef(own.ravel(), output.ravel())[0, 1] if own.shape == shape else 0

        sides = range(min(shape), 3 * min(shape) // 2 + 1)
        sizes: list[int | Shape | None] = [None, *sides, *zip(sides, sides, strict=True)]
        cropped = [cls(size, shape, rounds=rounds) for size in sizes for rounds in (False, True)]
        best = max([cls(shape), cls(min(shape)), *cropped], key=likeness)
        best = max((replace(best, filter=name) for name in FILTERS), key=likeness)
        if not likeness(best) > 0.98:
            raise InputError(
                "its image processor does more than resize and crop. Give the network a 'size'."
            )
        return best
