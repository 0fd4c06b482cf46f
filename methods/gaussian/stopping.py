"""Early stopping for sampling. A look is an interim test; a fixed sample has just one.

The looks are fixed beforehand and alpha is split over them, so all their bounds hold at once and
any rule may choose among them (Voracek, 2024, discusses sharper ones).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from harness import ABSTAIN, lower_bound, upper_bound
from harness.methods.gaussian.bounds import RadiusRule

BLOCK = 100  # looks fall on multiples of this, as noise is drawn in such blocks
GROWTH = 1.3
FUTILITY = 0.05  # give up a radius once it is this unlikely; affects accuracy, never soundness

Integers = NDArray[np.int64]
Draw = Callable[[Integers, int], Integers]  # maps (examples, draws each) to votes per class


@dataclass(frozen=True)
class Look:
    draws: int  # cumulative
    alpha: float


def looks(n: int, alpha: float, sequential: bool) -> list[Look]:
    """Schedule the looks. The last gets half of alpha, to lose little against a fixed sample."""
    early, draws = [], BLOCK
    while sequential and draws * GROWTH <= n:
        early.append(draws)
        draws = BLOCK * int(np.ceil(draws * GROWTH / BLOCK))
    last = Look(n, alpha / 2 if early else alpha)
    return [*(Look(draws, alpha / 2 / len(early)) for draws in early), last]


def sample_counts(
    draw: Draw,
    chosen: Integers,
    schedule: Sequence[Look],
    bound: RadiusRule,
    targets: Sequence[float],
) -> dict[str, Integers]:
    """Count votes for each example's chosen class, until no larger target radius is in reach.

    Returns the counts at the look with the largest radius, and the number of draws used.
    """
    count, last = len(chosen), schedule[-1]
    kept = {name: np.zeros(count, np.int64) for name in ("hits", "rival_hits", "look", "spent")}
    votes = np.zeros((count, bound.n_classes), np.int64)
    best, goals = np.full(count, -1.0), np.array([*sorted(targets), np.inf])
    rows, drawn = np.arange(count), 0
    for number, look in enumerate(schedule):
        votes[rows] += draw(rows, look.draws - drawn)
        drawn = kept["spent"][rows] = look.draws
        own = np.arange(bound.n_classes) == chosen[rows, None]
        hits, rival_hits = votes[rows][own], np.where(own, 0, votes[rows]).max(1)
        radius = bound.radius(hits, rival_hits, drawn, look.alpha)
        better = radius > best[rows]
        improved = rows[better]
        best[improved], kept["look"][improved] = radius[better], number
        kept["hits"][improved], kept["rival_hits"][improved] = hits[better], rival_hits[better]

        # What the last look would certify if the remaining draws were plausibly favourable.
        left = last.draws - drawn
        lucky = hits + left * upper_bound(hits, drawn, FUTILITY)
        unlucky = rival_hits + left * lower_bound(rival_hits, drawn, FUTILITY)
        hope = bound.radius(lucky, unlucky, last.draws, last.alpha)
        # Not abstaining counts as the target radius 0.
        goal = np.where(best[rows] > 0, goals[goals.searchsorted(best[rows], "right")], 0)
        rows = rows[hope > goal]
        if not len(rows):
            break
    return kept


def sample_winner(draw: Draw, count: int, n_classes: int, schedule: Sequence[Look]) -> Integers:
    """Predict the top class once a two-sided binomial test separates it from the next, or abstain.

    That test is valid although the same votes chose the pair (Hung and Fithian, 2019).
    """
    winners = np.full(count, ABSTAIN)
    votes = np.zeros((count, n_classes), np.int64)
    rows, drawn = np.arange(count), 0
    for look in schedule:
        votes[rows] += draw(rows, look.draws - drawn)
        drawn = look.draws
        second, first = np.sort(votes[rows])[:, -2:].T
        decided = 2 * bdtrc(first - 1, first + second, 0.5) <= look.alpha
        winners[rows[decided]] = votes[rows[decided]].argmax(1)
        rows = rows[~decided]
        if not len(rows):
            break
    return winners
