"""Tight clusters with chosen labels, on which the best attacks are plain to see."""

import math

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from harness.contracts.splits import Split, Splits
from harness.data.blobs import Blobs
from harness.data.dataset import Generated
from harness.utils.cache import seed_from


class Clusters(Generated, kind="clusters"):
    """Clusters in [0, 1], each with a given count of every label. `harness check` uses it."""

    labels: list[list[NonNegativeInt]] = Field([[100, 0], [0, 100]], min_length=2, max_length=10)
    """For each cluster, its number of training examples of every class."""
    n_test: int = Field(6, ge=1, le=50_000)
    """The number of test examples."""
    shape: list[PositiveInt] = Field([2], min_length=1)
    """The shape of one input, with at most 4,096 values; three axes make an image."""
    spread: float = Field(0.02, gt=0, le=1)
    """The standard deviation of the inputs about their cluster's centre."""

    @field_validator("labels")
    @classmethod
    def _a_table(cls, labels: list[list[int]]) -> list[list[int]]:
        if len(set(map(len, labels))) > 1 or not all(0 < sum(row) <= 50_000 for row in labels):
            raise ValueError("should give each cluster a count per class, 1 to 50,000 in all")
        return labels

    @field_validator("shape")
    @classmethod
    def _small(cls, shape: list[int]) -> list[int]:
        return Blobs.small(shape)

    def read(self) -> Splits:
        """The first test examples lie in the clusters, and later ones nearer to the next."""
        generator = torch.Generator().manual_seed(seed_from(self.kind, self.seed or 0))
        counts, size = torch.tensor(self.labels), math.prod(self.shape)
        n_clusters, n_classes = counts.shape
        centres = 0.1 + 0.8 * torch.rand(n_clusters, size, generator=generator)
        if size == 2:  # where random centres would often lie close together
            angles = 0.4 + 2 * torch.pi * torch.arange(n_clusters) / n_clusters
            centres = 0.5 + 0.4 * torch.stack([angles.cos(), angles.sin()], 1)

        def split(means: torch.Tensor, y: torch.Tensor) -> Split:
            x = (means + self.spread * torch.randn(means.shape, generator=generator)).clamp(0, 1)
            return Split.of(x.reshape(-1, *self.shape), y, torch.arange(len(y)) % 3)

        cells = torch.repeat_interleave(counts.flatten())
        cells = cells[torch.randperm(len(cells), generator=generator)]
        rows = torch.arange(self.n_test)
        own, shift = rows % n_clusters, 0.6 * (rows - rows % n_clusters) / self.n_test
        between = centres[own].lerp(centres[(own + 1) % n_clusters], shift[:, None])
        train = split(centres[cells // n_classes], cells % n_classes)
        test = split(between, counts.argmax(1)[own])
        return Splits("Clusters", list(map(str, range(n_classes))), train, test, ["a", "b", "c"])
