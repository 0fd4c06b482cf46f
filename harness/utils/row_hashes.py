"""A hash for each example, of the bytes that it is stored as.

Features, and even pixels over 255, differ in their last bits between machines. So a tensor of
computed inputs is given the hashes of the examples that its rows came from.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from harness.utils.mapped import row_blocks

_given = WeakIdKeyDictionary()  # by tensor: its version then, and its hashes


def hash_bytes(examples: Iterable[bytes]) -> Tensor:
    # Without the zeros that pad a text to the length of the longest.
    digests = b"".join(hashlib.sha256(each.rstrip(b"\0")).digest()[:8] for each in examples)
    return torch.from_numpy(np.frombuffer(digests, "<i8").astype(np.int64))


def hash_rows(x: Tensor) -> Tensor:
    """Hashes the bytes of each row, on the host."""
    rows = (row.tobytes() for block in row_blocks(x) for row in block.numpy(force=True))
    return hash_bytes(rows).to(x.device)


def with_hashes(x: Tensor, hashes: Tensor | None) -> Tensor:
    """Returns x, whose rows now stand for the examples with these hashes until it is changed."""
    if hashes is not None:
        _given[x] = x._version, hashes.to(x.device)
    return x


def stored_hashes(x: Tensor) -> Tensor | None:
    version, hashes = _given.get(x, (None, None))
    return hashes if version == x._version else None


def row_hashes(x: Tensor) -> Tensor:
    """The hashes of the stored examples that x stands for, or else those of its own rows."""
    return hash_rows(x) if (hashes := stored_hashes(x)) is None else hashes


def match_hashes(edited: Tensor, clean: Tensor) -> None:
    """Gives the rows that an edit has kept their hashes again, if it has lost track of them."""
    if (hashes := stored_hashes(clean)) is not None and stored_hashes(edited) is None:
        known = defaultdict[int, deque[int]](deque)  # several examples may have the same features
        for own, stored in zip(hash_rows(clean).tolist(), hashes.tolist(), strict=True):
            known[own].append(stored)
        found = [known[own].popleft() if known[own] else own for own in hash_rows(edited).tolist()]
        with_hashes(edited, hashes.new_tensor(found))
