"""Texts as a tensor: a row of UTF-8 for each, padded with zeros. Its type, int8, marks it."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from harness.utils.memory import require_memory

MAX_BYTES = 4096  # of a text, by default
SHOWN = 160  # bytes of a text, in a witness


def encode_texts(splits: Sequence[Iterable[str | None]], max_bytes: int) -> list[Tensor]:
    """A tensor for each split, all equally wide. A missing text is empty, and a long one cut."""
    encoded = [
        [_plain(text or "").encode("utf-8", "replace")[:max_bytes] for text in split]
        for split in splits
    ]
    width = max((len(text) for split in encoded for text in split), default=0) or 1
    require_memory(2 * width * sum(map(len, encoded)), "holding these texts", "Lower 'max_bytes'.")
    arrays = (np.array(split, f"S{width}").view(np.int8).reshape(-1, width) for split in encoded)
    return list(map(torch.from_numpy, arrays))


def _plain(text: str) -> str:
    """The same text gives the same bytes, however its accents and line ends were saved."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", " ").split()))


def decode_texts(x: Tensor) -> list[str]:
    """A character that was cut in two is left out."""
    return [row.tobytes().rstrip(b"\0").decode("utf-8", "ignore") for row in x.numpy()]


def is_text(x: Tensor) -> bool:
    return x.dtype == torch.int8
