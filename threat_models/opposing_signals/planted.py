import torch
from pydantic import Field

from harness import Generated, Split, Splits, seed_from


class PlantedOutliers(Generated, kind="planted_outliers"):
    """Gaussian inputs whose first tells the class. A tenth are halved, and share one large input
    that says nothing of it.
    """

    n: int = Field(500, ge=20, le=10**5)
    """The number of training examples, and also of test examples."""
    inputs: int = Field(20, ge=2, le=1000)
    """The dimension of an input."""
    strength: float = 8.0
    """The value of the outliers' last input, which is 0 for all other examples."""

    @property
    def planted(self) -> int:
        """Counts the outliers, which are the first examples."""
        return self.n // 10

    def read(self) -> Splits:
        train, test = self._split("train"), self._split("test")
        return Splits("Planted outliers", ["-1", "+1"], train, test, generator=self)

    @staticmethod
    def without_feature(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x[:, :-1], torch.zeros_like(x[:, -1:])], 1)

    def _split(self, name: str) -> Split:
        stream = torch.Generator().manual_seed(seed_from(self.kind, self.seed or 0, name))
        y = torch.arange(self.n) % 2
        x = self.without_feature(torch.randn(self.n, self.inputs, generator=stream))
        x[:, 0] += 2 * y - 1
        x[: self.planted] /= 2
        x[: self.planted, -1] = self.strength
        return Split.of(x, y)
