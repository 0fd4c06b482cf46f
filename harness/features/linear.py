"""Centring, scaling and principal components."""

import math
from collections.abc import Callable

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from harness.data import as_float
from harness.errors import InputError
from harness.features.step import Step
from harness.utils.mapped import map_rows, row_blocks


def _centring(train: Tensor, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return a function that moves a block of rows to the device and subtracts the mean."""
    mean = as_float(train).flatten(1).mean(0).to(device)
    return lambda rows: as_float(rows.to(device)).flatten(1) - mean


def _both(
    function: Callable[[Tensor], Tensor], train: Tensor, test: Tensor
) -> tuple[Tensor, Tensor]:
    first, second = (map_rows(lambda rows: function(rows).cpu(), x) for x in (train, test))
    return first, second


class Normalize(Step, kind="normalize"):
    """Subtract the training mean, and scale each row to unit length."""

    centre: bool = True
    """Subtracts the training mean before scaling."""

    @property
    def learns(self) -> bool:
        return self.centre

    def describe(self) -> str:
        return self.kind if self.centre else f"{self.kind} without centring"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        centred = _centring(train if self.centre else torch.zeros_like(train[:1]), device)
        return _both(lambda rows: _unit_rows(centred(rows)), train, test)


def _unit_rows(x: Tensor) -> Tensor:
    # By the largest entry first, so that the squares neither overflow nor vanish.
    return normalize(normalize(x, math.inf, eps=torch.finfo(x.dtype).tiny))


class Pca(Step, kind="pca"):
    """Project on the training inputs' leading principal components."""

    components: PositiveInt
    """The number of principal components to keep."""

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        if self.components > (most := min(len(train), math.prod(train.shape[1:]))):
            raise InputError(
                f"these inputs have {most} components at most. Ask for no more.", "components"
            )
        # The R of a QR has the same right singular vectors, and no row per example.
        centred = _centring(train, device)
        triangle = centred(train[:0]).double()
        for rows in train.split(max(8 * triangle.shape[1], len(row_blocks(train)[0]))):
            triangle = torch.linalg.qr(torch.cat([triangle, centred(rows)]), mode="r").R
        axes = torch.linalg.svd(triangle, full_matrices=False).Vh[: self.components].T
        # Libraries differ in the sign they pick: make each axis's largest entry positive.
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        axes = axes.to(centred(train[:0]).dtype)
        return _both(lambda rows: centred(rows) @ axes, train, test)
