"""Filling a table's missing cells."""

from typing import Literal

import torch
from torch import Tensor

from harness.features.step import Step


class Impute(Step, kind="impute"):
    """Fill each missing cell with its column's median or mean in the training set, or with 0."""

    fills_gaps = True
    keeps_inputs = True

    fill: Literal["median", "mean", "zero"] = "median"
    """What replaces a missing cell: its column's training median or mean, or 0."""

    @property
    def learns(self) -> bool:
        return self.fill != "zero"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        values = train.new_zeros(train.shape[1:])
        if self.learns:
            values = train.nanmean(0) if self.fill == "mean" else train.nanmedian(0).values
        values = values.nan_to_num(0)  # a column may have no training value at all
        return train.where(~train.isnan(), values), test.where(~test.isnan(), values)
