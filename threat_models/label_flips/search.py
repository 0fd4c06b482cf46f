"""Makes a witness cheaper by replays: a shorter prefix, another rival, and flips left out."""

from collections.abc import Sequence

import torch

from harness import Adversary, Attempts
from harness.threat_models.label_flips.flips import Flips

PATIENCE = 10  # failures in a row that end pruning


class FlipSearch:
    """`shorten` takes the replays that it needs. The other steps use only those that are `left`."""

    def __init__(self, adversary: Adversary[Flips], attempt: Attempts[Flips], left: int) -> None:
        self.adversary, self.attempt, self.left = adversary, attempt, left
        self.best: Flips | None = None  # of this search, unless an earlier attack did as well

    @property
    def cheapest(self) -> float:
        return self.attempt.cheapest

    @property
    def built_in(self) -> bool:
        return self.attempt.built_in

    def __call__(self, witness: Flips) -> bool:
        before, self.left = self.cheapest, self.left - 1
        worked = self.attempt(witness)
        if self.cheapest < before:
            self.best = Flips(**self.adversary.content(witness), enough=None)
        return worked

    def shorten(self, flips: Flips) -> None:
        if flips.enough:  # a guess that fails is mostly just short
            guesses = (flips.enough + more for more in (0, 1, 3))
            any(self(flips.first(count)) for count in guesses if count < self.cheapest)
        self.adversary.bisect(flips, self)

    def improve(self, flips: Flips) -> None:
        """Looks for a prefix that beats the best, in steps that grow while they work."""
        step = 1
        while self.left > 0 and step:
            count = int(self.cheapest) - step
            step = 2 * step if count > 0 and self(flips.first(count)) else step // 4 or step // 2

    def try_rivals(self, winner: int, rivals: Sequence[int]) -> None:
        for rival in rivals:
            assert self.best is not None
            index, label = self.best.index, self.best.label
            if ((label != winner) & (label != rival)).any():
                self.improve(Flips(index, torch.where(label == winner, winner, rival)))

    def prune(self) -> None:
        """Leaves out groups of flips, from the least harmful, where the rest still work."""
        assert self.best is not None
        end, size, failures = len(self.best), 1, 0
        while self.left > 0 and end > 0 and len(self.best) > 1 and failures < PATIENCE:
            start = max(end - size, 0)
            kept = torch.ones_like(self.best.index, dtype=torch.bool)
            kept[start:end] = False
            if self(Flips(self.best.index[kept], self.best.label[kept])):
                end, size, failures = start, size + 1, 0
            else:
                end, size, failures = start, (size + 1) // 2, failures + 1
