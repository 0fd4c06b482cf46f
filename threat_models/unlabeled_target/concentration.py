"""What DIS2 adds for a finite sample: a constant, plus a share of the source's counts.

A source example adds A = [h is wrong] - [the critic differs from h], in [-1, 1], and a target
example adds 0 or 1. Mostly A is 0, which Hoeffding's inequality ignores.
"""

import math
from dataclasses import dataclass
from typing import Literal

Inequality = Literal["hoeffding", "bernstein"]

TYPICAL = 0.3  # of E[A^2], for which the bound is tuned. It holds for any other.


@dataclass(frozen=True)
class Concentration:
    constant: float
    share: float = 0  # of the source's error plus its disagreement, which is at least mean(A^2)


def concentration(
    n_source: int, n_target: int, alpha: float, inequality: Inequality = "hoeffding"
) -> Concentration:
    surprise = math.log(1 / alpha)
    if inequality == "hoeffding":
        return Concentration(
            math.sqrt((n_source + 4 * n_target) * surprise / (2 * n_source * n_target))
        )
    # Chernoff's method at a fixed t. For l = t / n_source < 1, exp(-l A - psi A^2) <= 1 - l A with
    # psi = -ln(1 - l) - l (Fan, Grama and Liu, 2015). The target has Hoeffding's lemma.
    t = min(math.sqrt(surprise / (TYPICAL / (2 * n_source) + 1 / (8 * n_target))), n_source / 2)
    rate = t / n_source
    return Concentration(surprise / t + t / (8 * n_target), -math.log1p(-rate) / rate - 1)
