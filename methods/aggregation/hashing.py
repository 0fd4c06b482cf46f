"""Names for examples that depend on their own content, and not on the rest of the data set."""

import torch
from torch import Tensor

from harness import row_hashes, seed_from

MIXERS = 0x3F58476D1CE4E5B9, 0x14D049BB133111EB  # odd, so that no bit is lost


def content_hashes(x: Tensor, seed: int) -> Tensor:
    """A whole number from 0 to 2^63 for each row of x.

    Of `train.x` it hashes each example as it is stored, which is the same on every machine.
    """
    hashes = row_hashes(x) ^ seed_from("hashes", seed)
    for mixer in MIXERS:
        hashes = (hashes ^ (hashes >> 31)) * mixer
    return (hashes ^ (hashes >> 31)) & (2**63 - 1)


def content_order(hashes: Tensor, *columns: Tensor | None) -> Tensor:
    """Sorts the examples by hash, and equal inputs by these columns, such as their labels."""
    order = torch.arange(len(hashes), device=hashes.device)
    for key in reversed([hashes, *columns]):
        order = order if key is None else order[key[order].argsort(stable=True)]
    return order
