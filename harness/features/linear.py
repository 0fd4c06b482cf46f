"""Centring, scaling and principal components."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from harness.data import as_float
from harness.errors import InputError
from harness.features.step import Step


def _centred(train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    train, test = (as_float(x).flatten(1).to(device) for x in (train, test))
    mean = train.mean(0)
    return train - mean, test - mean


class Normalize(Step, kind="normalize"):
    """Subtract the training mean, and scale each row to unit length."""

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        train, test = _centred(train, test, device)
        return _unit_rows(train), _unit_rows(test)


def _unit_rows(x: Tensor) -> Tensor:
    # By the largest entry first, so that the squares neither overflow nor vanish.
    return normalize(normalize(x, math.inf, eps=torch.finfo(x.dtype).tiny))


class Pca(Step, kind="pca"):
    """Project on the training inputs' leading principal components."""

    components: PositiveInt

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        train, test = _centred(train, test, device)
        if self.components > (most := min(train.shape)):
            raise InputError(
                f"these inputs have {most} components at most. Ask for no more.", "components"
            )
        # The R of a QR has the same right singular vectors, and no row per example.
        triangle = torch.linalg.qr(train.double(), mode="r").R
        axes = torch.linalg.svd(triangle, full_matrices=False).Vh[: self.components].T
        # Libraries differ in the sign they pick: make each axis's largest entry positive.
        axes = (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()).to(train.dtype)
        return train @ axes, test @ axes
