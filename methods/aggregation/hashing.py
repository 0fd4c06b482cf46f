"""Names for examples that depend on their own content, and not on the rest of the data set."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from harness import row_blocks


def content_hashes(x: Tensor, seed: int) -> Tensor:
    """A whole number from 0 to 2^63 for each row of x, which is the same on any device."""
    salt = str(seed).encode()
    rows = (
        row for block in row_blocks(x) for row in block.flatten(1).contiguous().numpy(force=True)
    )
    digests = b"".join(hashlib.sha256(salt + row.tobytes()).digest()[:8] for row in rows)
    return torch.from_numpy((np.frombuffer(digests, "<u8") >> 1).astype(np.int64)).to(x.device)


def content_order(hashes: Tensor, *columns: Tensor | None) -> Tensor:
    """Sorts the examples by hash, and equal inputs by these columns, such as their labels."""
    order = torch.arange(len(hashes), device=hashes.device)
    for key in reversed([hashes, *columns]):
        order = order if key is None else order[key[order].argsort(stable=True)]
    return order
