"""Adversaries, who see the player's move and then pick one group."""

from collections.abc import Callable

import numpy as np

from harness.proportions import Floats
from harness.threat_models.online_hull.game import Game, shrinkage

# From the round, the player's parameters and how often each group was played, to a group.
Adversary = Callable[[int, Floats, Floats], int]


def forcing(game: Game, horizon: int) -> Adversary:
    """Maximises this round's loss plus what the rest of the two-point game would be worth.

    There it plays +1 where theta_t <= c_t S_(t-1), and forces the game's value on every player.
    S_t^2 is t times the gain of the best parameters over theta = 0, which any game has.
    """
    c, alone = shrinkage(horizon), np.eye(game.n_groups)

    def choose(done: int, theta: Floats, counts: Floats) -> int:
        t = done + 1
        gains = np.array([t - game.least(weights) for weights in counts + alone])
        return int((game.risks(theta) + c[done] * t * gains).argmax())

    return choose


def highest_excess(game: Game, horizon: int) -> Adversary:
    """The group that the parameters serve worst, beyond its own least risk."""
    floors = np.array([game.least(alone) for alone in np.eye(game.n_groups)])
    return lambda done, theta, counts: int((game.risks(theta) - floors).argmax())


ADVERSARIES = {"forcing": forcing, "highest excess risk": highest_excess}
