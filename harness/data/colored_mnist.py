"""Coloured MNIST (Arjovsky et al., 2019): colour predicts the label well, but not everywhere."""

from typing import Annotated

import torch
from pydantic import Field

from harness.contracts.splits import Split, Splits
from harness.data.dataset import Dataset
from harness.data.standard import Mnist

Chance = Annotated[float, Field(ge=0, le=1)]


class ColoredMnist(Dataset, kind="colored_mnist"):
    """MNIST at 14x14, labelled under 5 or not. Colour tracks the label differently per domain."""

    train_flips: list[Chance] = Field([0.1, 0.2], min_length=1)
    """For each training domain, the probability that the colour contradicts the label."""
    test_flips: list[Chance] = Field([0.1, 0.2, 0.5, 0.9], min_length=1)
    """For each test domain, the probability that the colour contradicts the label."""
    label_noise: Chance = 0.25
    """The probability that a label is flipped, before the colour is chosen."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Fixes the domains, label noise and colours, whatever the suite's seeds are."""

    def downloads(self) -> list[str]:
        return Mnist().downloads()

    def read(self) -> Splits:
        digits = Mnist().read()
        flips = sorted({*self.train_flips, *self.test_flips})
        train = self._coloured(digits.train, self.train_flips, flips, 2 * self.seed)
        test = self._coloured(digits.test, self.test_flips, flips, 2 * self.seed + 1)
        names = [f"flip {flip:g}" for flip in flips]
        return Splits("Coloured MNIST", ["0 to 4", "5 to 9"], train, test, names)

    def _coloured(self, digits: Split, own: list[float], flips: list[float], seed: int) -> Split:
        """Colour the digits, giving each image to exactly one environment."""
        generator, count = torch.Generator().manual_seed(seed), len(digits)
        dealt = torch.randperm(count, generator=generator) % len(own)
        group = torch.tensor([flips.index(flip) for flip in own])[dealt]
        label_draw, colour_draw = torch.rand(2, count, generator=generator)
        y = (digits.y >= 5) ^ (label_draw < self.label_noise)
        colour = y ^ (colour_draw < torch.tensor(flips)[group])
        lit = torch.stack([~colour, colour], 1)[:, :, None, None]
        return Split.of(digits.x[:, :, ::2, ::2] * lit, y, group)
