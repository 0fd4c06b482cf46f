import torch
from pydantic import Field, PositiveFloat

from harness import Generated, Split, Splits, seed_from


class TwoGaussians(Generated, kind="two_gaussians"):
    """Two equally likely classes, about -mean and +mean, with spherical noise."""

    mean: list[float] = Field([1, 1], min_length=1, max_length=100)
    """The mean of the accepted class; the other's is its negative."""
    deviation: PositiveFloat = 0.7
    """The standard deviation of each input within a class."""
    n: int = Field(2000, ge=2, le=10**6)
    """The number of training examples."""
    n_test: int = Field(2000, ge=1, le=10**6)
    """The number of test examples."""

    def read(self) -> Splits:
        train, test = self._split("train", self.n), self._split("test", self.n_test)
        return Splits("Two Gaussians", ["rejected", "accepted"], train, test)

    def _split(self, name: str, count: int) -> Split:
        stream = torch.Generator().manual_seed(seed_from(self.kind, self.seed or 0, name))
        y = torch.randint(2, (count,), generator=stream)
        noise = torch.randn(count, len(self.mean), generator=stream, dtype=torch.float64)
        centres = (2 * y[:, None] - 1) * noise.new_tensor(self.mean)
        return Split.of(centres + self.deviation * noise, y)
