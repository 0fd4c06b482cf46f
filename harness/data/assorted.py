"""Small data with the awkward features of real sets, in another mix for each seed."""

import math

import numpy as np
import torch
from pydantic import Field, PositiveInt, field_validator

from harness.contracts.splits import Split, Splits
from harness.data.blobs import Blobs
from harness.data.dataset import Generated
from harness.utils.intervals import Floats

MOST_BLENDED = 5  # classes, in a test example


class Assorted(Generated, kind="assorted"):
    """Classes that may be unequal, close or mislabelled, with ties and duplicates. `harness check`
    uses it.
    """

    n: int = Field(200, ge=2, le=50_000)
    """The number of training examples."""
    n_test: int = Field(30, ge=1, le=50_000)
    """The number of test examples."""
    n_classes: int = Field(5, ge=2, le=100)
    """The number of classes."""
    shape: list[PositiveInt] = Field([2], min_length=1)
    """The shape of one input, with at most 4,096 values; three axes make an image."""
    range: tuple[float, float] = (0.0, 1.0)
    """The [low, high] that the inputs lie in."""

    @field_validator("shape")
    @classmethod
    def _small(cls, shape: list[int]) -> list[int]:
        return Blobs.small(shape)

    def read(self) -> Splits:
        stream, count, size = self._stream(), self.n_classes, math.prod(self.shape)
        shares = stream.dirichlet(np.full(count, stream.choice([0.7, 3, 100])))
        y = np.r_[np.arange(count), stream.choice(count, self.n, p=shares)][: self.n]
        centres = stream.random((count, size))
        close = stream.random((count, 1)) < stream.choice([0, 0.5])
        centres += 0.75 * close * (centres[stream.integers(count, size=count)] - centres)
        spreads = stream.choice([0.03, 0.1, 0.25]) * 2 ** stream.uniform(-1, 1, (count, 1))
        scales = stream.choice([1, 20]) ** -stream.random(size)
        levels = stream.choice([2**20, 2**20, 255, 16, 4])

        def inputs(means: Floats, spread: Floats) -> Floats:
            x = 0.5 + scales * (means - 0.5 + spread * stream.standard_normal(means.shape))
            low, high = self.range
            return np.asarray(low + (high - low) * np.round(levels * np.clip(x, 0, 1)) / levels)

        x = inputs(centres[y], spreads[y])
        # The first examples keep every class present.
        copied, mislabelled = (
            count + np.flatnonzero(stream.random(max(self.n - count, 0)) < stream.choice(chances))
            for chances in ([0, 0.3], [0, 0.05, 0.25])
        )
        originals = stream.integers(self.n, size=len(copied))
        x[copied], y[copied] = x[originals], y[originals]
        y[mislabelled] = stream.integers(count, size=len(mislabelled))

        # A test example lies in one class, or between several, so that many rivals are close.
        weights = np.zeros((self.n_test, count))
        for row in weights:
            blended = stream.choice(count, stream.choice([1, 2, MOST_BLENDED]), p=shares)
            np.add.at(row, blended, stream.dirichlet(np.full(len(blended), 2)))
        test = inputs(weights @ centres, weights @ spreads)
        order = stream.permutation(self.n)
        splits = self._split(x[order], y[order]), self._split(test, weights.argmax(1))
        return Splits("Assorted", list(map(str, range(count))), *splits, ["a", "b", "c"])

    def _split(self, x: Floats, y: np.ndarray) -> Split:
        inputs = torch.tensor(x, dtype=torch.float32).view(-1, *self.shape)
        return Split.of(inputs, torch.tensor(y), torch.arange(len(y)) % 3)
