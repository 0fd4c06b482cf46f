"""Telling an unlucky probabilistic certificate from an unsound one.

At level alpha a sound method overclaims now and then. Counting such misses over the test set would
assume that examples do not share their draws, and some methods' do. So beaten examples are
certified again, each time by a fit of its own on fresh noise, against the same frozen witnesses.
A sound method's misses are then at most Binomial(trials, alpha), whichever examples were chosen.
"""

import math
from collections.abc import Callable
from itertools import cycle

import numpy as np
from scipy.special import bdtrc

from harness.audit.per_example.attacks import Finding
from harness.audit.verdict import FALSE_ACCUSATION

RISK = FALSE_ACCUSATION / 2  # the replays have the other half
SUSPECTS = 4
PATIENCE = 4  # trials, over the fewest that could refute


def beyond_chance(
    beaten: list[Finding], alpha: float, beaten_again: Callable[[Finding, int], bool]
) -> bool:
    """Whether misses recur too often. `beaten_again` certifies on the draws of this number."""
    trials = PATIENCE * math.ceil(math.log(RISK) / math.log(alpha))
    needed = int((bdtrc(np.arange(trials), trials, alpha) > RISK).sum()) + 1
    suspects = cycle(sorted(beaten, key=lambda finding: finding.cost - finding.radius)[:SUSPECTS])
    misses = 0
    for number, finding in zip(range(trials), suspects, strict=False):
        if not misses < needed <= misses + trials - number:
            break  # the rest could not change the outcome
        misses += beaten_again(finding, number)
    return misses >= needed
