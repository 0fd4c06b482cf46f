"""The noise on labels, and the radius that a small error mass under it certifies.

A label is kept with probability A = 1 - q, and becomes each other class with B = q / (K - 1).
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from harness import ABSTAIN, Certificate, Method, Task

LOG_HALF = math.log(0.5)
ROUNDING = 1e-9  # relative error allowed on a log probability, always towards a smaller radius


class LabelSmoothing(Method):
    q: float = Field(0.1, gt=0, lt=1)
    """The probability that the noise changes a label; below 1 - 1 / K for K classes."""
    radius: Literal["tight", "kl"] = "tight"
    """Derives the radius from the Neyman-Pearson lemma (`tight`), or from a looser KL bound."""

    def check(self, task: Task) -> None:
        if self.q >= (most := 1 - 1 / task.n_classes) - 1e-12:
            raise ValueError(
                f"q = {self.q:g} leaves no trace of the labels. With {task.n_classes} classes, "
                f"keep it below {most:.4g}."
            )

    def claim(self, winner: Tensor, log_error: Tensor, n_classes: int, n: int) -> Certificate:
        """Certify from an upper bound on ln P(the noisy classifier does not return `winner`)."""
        bound = rounded_up(log_error).clamp(max=LOG_HALF).numpy(force=True)
        rule = tight_radius if self.radius == "tight" else kl_radius
        radius = rule(bound, self.q, n_classes, n)
        return Certificate(
            decide(winner, log_error),
            torch.from_numpy(radius).to(winner.device),
            details={"log_error": log_error},
        )


def rounded_up(log_error: Tensor) -> Tensor:
    return log_error + ROUNDING * (1 + log_error.abs())


def kl_per_flip(q: float, n_classes: int) -> float:
    """The KL divergence between the noise on two different labels: (A - B) ln(A / B)."""
    keep, move = 1 - q, q / (n_classes - 1)
    return (keep - move) * math.log(keep / move)


def decide(winner: Tensor, log_error: Tensor) -> Tensor:
    return winner.where(log_error < LOG_HALF - 2 * ROUNDING, ABSTAIN)


def noisy_labels(y: Tensor, q: float, n_classes: int, generator: torch.Generator) -> Tensor:
    # Drawn on the CPU, so that a seed means the same labels on every device.
    changed = torch.rand(len(y), generator=generator, dtype=torch.float64, device="cpu") < q
    shift = changed * torch.randint(1, n_classes, (len(y),), generator=generator, device="cpu")
    return (y + shift.to(y.device)) % n_classes


def tight_radius(
    log_error: NDArray[np.float64], q: float, n_classes: int, n: int
) -> NDArray[np.int64]:
    """Find the largest r <= n with eps < T(r) (Neyman-Pearson; Lee et al., 2019)."""
    length = 64
    while length < n and log_thresholds(q, n_classes, length)[-1] > log_error.min():
        length *= 2
    falling = log_thresholds(q, n_classes, length)[1 : n + 1]
    return np.searchsorted(-falling, -log_error)


def kl_radius(
    log_error: NDArray[np.float64], q: float, n_classes: int, n: int
) -> NDArray[np.int64]:
    """Find the largest r <= n with r (A - B) ln(A / B) < -ln(4 eps (1 - eps)) / 2."""
    room = -(math.log(4) + log_error + np.log1p(-np.exp(log_error))) / 2
    flips = np.ceil(room / kl_per_flip(q, n_classes)) - 1
    return np.asarray(flips.clip(0, n), np.int64)


@lru_cache(maxsize=64)
def log_thresholds(q: float, n_classes: int, most: int) -> NDArray[np.float64]:
    """ln T(r) for r = 0..most: the least clean mass of an event that r flips raise to one half.

    Over the flipped positions let D = #(noisy label is the new one) - #(it is the old one). An
    outcome's clean probability is (B / A)^D times its flipped one, so the event takes outcomes
    by falling D.
    """
    keep, move = 1 - q, q / (n_classes - 1)
    step = np.array([keep, move * (n_classes - 2), move])  # D moves by +1, 0, -1
    mass, highest = np.ones(1), 0  # the flipped distribution of D, from `highest` down
    table = [LOG_HALF]
    for _ in range(most):
        mass, highest = np.convolve(mass, step), highest + 1
        # Only the middle matters, and is nowhere near underflow: drop the tails.
        first, last = np.flatnonzero(mass > 1e-40)[[0, -1]]
        mass, highest = mass[first : last + 1], highest - first
        above = mass.cumsum()
        split = int(np.searchsorted(above, 0.5))
        whole = mass[:split] @ (move / keep) ** np.arange(split, 0, -1)
        # Rounding in this remainder can outweigh `whole` where B / A is tiny: take some off.
        remainder = max(0.5 - (above[split - 1] + 1e-13 if split else 0), 0)
        table.append((highest - split) * math.log(move / keep) + math.log(whole + remainder))
    return np.minimum.accumulate(table)
