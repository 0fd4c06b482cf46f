from typing import Literal

import torch

from harness import Dataset, Split, Splits


class TwoPoints(Dataset, kind="two_points"):
    """The online game's exact instance: no inputs, and two groups whose risks are (θ ∓ 1)²."""

    overlap: Literal["refuse", "drop", "keep"] = "keep"
    """Its two points are both the training set and the test set."""

    def read(self) -> Splits:
        both = Split.of(torch.zeros(2, 0), torch.tensor([1, 0]), torch.tensor([0, 1]))
        return Splits("Two points", ["-1", "+1"], both, both, ["+1", "-1"])
