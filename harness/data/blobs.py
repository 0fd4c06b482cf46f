"""Small synthetic data that every threat model about classifiers can run on."""

import math

import torch
from pydantic import Field, PositiveInt, field_validator

from harness.contracts.splits import Split, Splits
from harness.data.dataset import Generated
from harness.utils.cache import seed_from

MOST_INPUTS = 4096


class Blobs(Generated, kind="blobs"):
    """Classes in [0, 1], in three groups that lie a little apart. For trying things out."""

    n: int = Field(300, ge=3, le=50_000)
    """The number of training examples."""
    n_test: int = Field(300, ge=1, le=50_000)
    """The number of test examples."""
    n_classes: int = Field(2, ge=2, le=10)
    """The number of classes."""
    shape: list[PositiveInt] = Field([2], min_length=1)
    """The shape of one input, with at most 4,096 values; three axes make an image."""

    @field_validator("shape")
    @classmethod
    def small(cls, shape: list[int]) -> list[int]:
        if math.prod(shape) > MOST_INPUTS:
            raise ValueError(f"should hold at most {MOST_INPUTS:,} numbers")
        return shape

    def read(self) -> Splits:
        train, test = self._split("train", self.n), self._split("test", self.n_test)
        return Splits("Blobs", list(map(str, range(self.n_classes))), train, test, ["a", "b", "c"])

    def _split(self, name: str, count: int) -> Split:
        """Draw a split in which even coordinates depend on the class and odd ones on the group."""
        generator = torch.Generator().manual_seed(seed_from(self.kind, self.seed or 0, name))
        rows, size = torch.randperm(count, generator=generator), math.prod(self.shape)
        y, group = rows % self.n_classes, rows // self.n_classes % 3
        mean = torch.where(
            torch.arange(size) % 2 == 0,
            0.3 + 0.4 * y[:, None] / (self.n_classes - 1),
            0.4 + 0.1 * group[:, None],
        )
        x = (mean + 0.1 * torch.randn(count, size, generator=generator)).clamp(0, 1)
        return Split.of(x.reshape(count, *self.shape), y, group)
