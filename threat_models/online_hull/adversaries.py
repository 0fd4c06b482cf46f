"""Adversaries, who see the player's move and then pick a mixture of the groups."""

from collections.abc import Callable

import numpy as np

from harness.threat_models.online_hull.game import Floats, Game, shrinkage

# Maps the round, the player's parameters and the sum of past mixtures to the next mixture.
Opponent = Callable[[int, Floats, Floats], Floats]


def forcing(game: Game, horizon: int) -> Opponent:
    """Maximises this round's loss plus what the rest of the two-point game would be worth.

    There it plays +1 where theta_t <= c_t S_(t-1), and forces the game's value on every player.
    S_t^2 is t times the gain of the best parameters over theta = 0, which any game has.
    """
    c, alone = shrinkage(horizon), np.eye(game.n_groups)

    def choose(done: int, theta: Floats, counts: Floats) -> Floats:
        t = done + 1
        gains = np.array([t - game.least(weights) for weights in counts + alone])
        mixture: Floats = alone[(game.risks(theta) + c[done] * t * gains).argmax()]
        return mixture

    return choose


def highest_excess(game: Game, horizon: int) -> Opponent:
    """Picks the group whose risk is furthest above its own minimum."""
    alone = np.eye(game.n_groups)
    floors = np.array(list(map(game.least, alone)))
    return lambda done, theta, counts: alone[(game.risks(theta) - floors).argmax()]


def blend(game: Game, horizon: int) -> Opponent:
    """Plays nearly constant mixtures, to catch a bound that holds only against single groups."""
    mixtures = np.random.default_rng(0).dirichlet(np.linspace(300, 200, game.n_groups), horizon)
    return lambda done, theta, counts: mixtures[done]


ADVERSARIES = {"forcing": forcing, "highest excess risk": highest_excess, "blended": blend}
