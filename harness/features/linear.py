"""Centring, scaling and principal components."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch import Tensor

from harness.data import as_float
from harness.errors import InputError
from harness.features.step import Step
from harness.utils.mapped import map_rows, row_blocks


def _both(
    function: Callable[[Tensor], Tensor], train: Tensor, test: Tensor
) -> tuple[Tensor, Tensor]:
    first, second = (map_rows(lambda rows: function(rows).cpu(), x) for x in (train, test))
    return first, second


class Normalize(Step, kind="normalize"):
    """Subtract the training mean, and scale each row to unit length."""

    exact = True  # NumPy adds in one order on any processor, and torch does not

    centre: bool = True
    """Subtracts the training mean before scaling."""

    @property
    def learns(self) -> bool:
        return self.centre

    def describe(self) -> str:
        return self.kind if self.centre else f"{self.kind} without centring"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        def flat(rows: Tensor) -> NDArray[np.float64]:
            return as_float(rows).flatten(1).double().contiguous().numpy()

        mean = sum(flat(rows).sum(0) for rows in row_blocks(train) if self.centre) / len(train)

        def unit(rows: Tensor) -> Tensor:
            x = flat(rows) - mean
            # By the largest entry first, so that the squares neither overflow nor vanish.
            x /= np.abs(x).max(1, keepdims=True).clip(np.finfo(x.dtype).tiny)
            x /= np.sqrt(np.square(x).sum(1, keepdims=True)).clip(1e-12)
            return torch.from_numpy(x).to(as_float(rows[:0]).dtype)

        return _both(unit, train, test)


class Pca(Step, kind="pca"):
    """Project on the training inputs' leading principal components."""

    components: PositiveInt
    """The number of principal components to keep."""

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        if self.components > (most := min(len(train), math.prod(train.shape[1:]))):
            raise InputError(
                f"these inputs have {most} components at most. Ask for no more.", "components"
            )
        mean = as_float(train).flatten(1).mean(0).to(device)

        def centred(rows: Tensor) -> Tensor:
            return as_float(rows.to(device)).flatten(1) - mean

        # The R of a QR has the same right singular vectors, and no row per example.
        triangle = centred(train[:0]).double()
        for rows in train.split(max(8 * triangle.shape[1], len(row_blocks(train)[0]))):
            triangle = torch.linalg.qr(torch.cat([triangle, centred(rows)]), mode="r").R
        axes = torch.linalg.svd(triangle, full_matrices=False).Vh[: self.components].T
        # Libraries differ in the sign they pick: make each axis's largest entry positive.
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        axes = axes.to(centred(train[:0]).dtype)
        return _both(lambda rows: centred(rows) @ axes, train, test)
