"""Splitting examples so that every group keeps its share."""

import torch
from torch import Tensor


def hold_out(strata: Tensor, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """The rows kept and those held out. A stratum of two or more has some on either side."""
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(strata), generator=generator, device="cpu").to(strata.device)
    held = torch.zeros_like(strata, dtype=torch.bool)
    for stratum in strata.unique():
        rows = order[strata[order] == stratum]
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if not held.any():
        raise ValueError("there are too few examples to hold any out")
    return (~held).nonzero()[:, 0], held.nonzero()[:, 0]
