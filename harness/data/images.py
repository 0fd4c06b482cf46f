"""Image files and the image cells of tables, decoded to tensors."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from harness.contracts.splits import Split
from harness.data.framing import Framing
from harness.errors import InputError, first_line
from harness.utils.cache import cached, digest
from harness.utils.code_hash import code_hash
from harness.utils.mapped import allocate
from harness.utils.memory import require_memory
from harness.utils.progress import track
from harness.utils.row_hashes import hash_bytes

Named = tuple[str, Callable[[], Image.Image]]  # an image's name, and a function that opens it
# Its name, its RGB pixels, whether it has colour, and its hash before any resizing.
Decoded = tuple[str, NDArray[np.uint8], bool, list[int]]
Pixels = dict[str, Tensor]  # the `x` of a Split, and its `hashes` if the images were resized
Size = int | Framing | None  # a number is the side of a square

BATCH = 128  # images that a thread decodes at a time


def decode(cells: Iterable[dict[str, Any]], count: int, size: int | None = None) -> Pixels:
    """Decode cells of {bytes, path}, the form in which the Hugging Face hub stores images."""
    sources = (io.BytesIO(cell["bytes"]) if cell["bytes"] else cell["path"] for cell in cells)
    named = ((f"image {row}", partial(Image.open, source)) for row, source in enumerate(sources))
    return stack(named, count, size)


def read_files(files: Sequence[Path], size: Size) -> Pixels:
    named = [(str(file), partial(Image.open, file)) for file in files]
    return cached_images(lambda: stack(named, len(files), size), str(size), *files)


def size_of(file: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError), Image.open(file) as image:  # decoding reports a bad one
        turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.size[::-1] if turned else image.size
    return None


def cached_images(decoded: Callable[[], dict[str, Tensor]], *key: object) -> dict[str, Tensor]:
    """Cache decoded images, since a suite of many shifts reads the same ones for each shift."""
    files = [part for part in key if isinstance(part, Path)]
    return cached("decoded", digest(code_hash(frozenset({__name__})), *key), decoded, files)


def stack(images: Iterable[Named], count: int, size: Size) -> Pixels:
    """Stack images as uint8 (n, channels, height, width): grey if all are grey, else RGB."""
    if isinstance(size, int):
        at_once = min(count, BATCH * torch.get_num_threads())
        require_memory(8 * size**2 * at_once, f"resizing to {size:,} pixels", "Lower 'size'.")
    pixels, colour, hashes = torch.empty(0, 1, 1, 1, dtype=torch.uint8), False, []
    for row, (name, rgb, coloured, own) in enumerate(_decode_all(iter(images), count, size)):
        if row == 0:
            pixels = allocate((count, *rgb.shape), torch.uint8)
        if rgb.shape != pixels.shape[1:]:
            raise InputError(
                f"{name} is {rgb.shape[2]}x{rgb.shape[1]}, unlike those before it. "
                "Set 'size' to resize them all."
            )
        pixels.numpy()[row], colour = rgb, colour or coloured
        hashes += own
    resized = {"hashes": torch.tensor(hashes, dtype=torch.long)} if size else {}
    return {"x": pixels if colour else pixels[:, :1], **resized}


def _decode_all(images: Iterator[Named], count: int, size: Size) -> Iterator[Decoded]:
    def decode_batch(batch: list[Named]) -> list[Decoded]:
        return [_decode(named, size) for named in batch]

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:  # Pillow releases the GIL
        for _ in track(range(0, count, threads * BATCH), "images"):
            batches = [list(islice(images, BATCH)) for _ in range(threads)]
            yield from chain.from_iterable(pool.map(decode_batch, batches))


def _decode(named: Named, size: Size) -> Decoded:
    name, opened = named
    try:
        with opened() as image:
            rgb, colour = _as_shown(image)
    except Exception as error:  # each decoder raises its own type
        raise InputError(
            f"{name} cannot be read ({first_line(error)}). Replace or remove it."
        ) from error
    hashes = []
    if size is not None:
        hashes = hash_bytes([f"{rgb.size} to {size}".encode() + rgb.tobytes()]).tolist()
        rgb = (size if isinstance(size, Framing) else Framing((size, size)))(rgb)
    return name, np.asarray(rgb).transpose(2, 0, 1), colour, hashes


def _as_shown(image: Image.Image) -> tuple[Image.Image, bool]:
    """The image as a viewer shows it, upright and on white, and whether it has colour."""
    if image.getexif():
        image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith(("I", "F")):  # Pillow would clip it, and not scale it
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() >= 2**16:
            raise ValueError("it has more than 16 bits a pixel, and so no known range")
        image = Image.fromarray((levels / 257).round().astype(np.uint8))
    colour, palette = image.mode not in ("1", "L", "LA"), image.mode in ("P", "PA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    rgb = image.convert("RGB")
    return rgb, bool(np.ptp(np.asarray(rgb), axis=2).any()) if palette else colour


def match_channels(parts: Sequence[Split]) -> list[Split]:
    """Give all parts the same channels, converting grey to colour if any part is in colour."""
    if len({part.x.shape[2:] for part in parts}) > 1:
        raise InputError("the images differ in size. Set 'size' to resize them all.")
    channels = max(part.x.shape[1] for part in parts)
    return [Split.of(p.x.expand(-1, channels, -1, -1), p.y, hashes=p.hashes) for p in parts]
