import math

import numpy as np

from harness import register
from harness.threat_models import Game, OnlineHull, Player, Strategy, shrinkage


@register("minimax_player", certifies=[OnlineHull], citation="Takimoto and Warmuth, 2000")
class MinimaxPlayer(Player):
    """Follow the leader, shrunk towards 0. It is optimal for the two-point game."""

    def play(self, game: Game, horizon: int) -> Strategy:
        weights = yield np.zeros(game.size)
        for done, c in enumerate(shrinkage(horizon)[1:], start=1):
            weights = weights + (yield c * done * game.leader(weights))  # c_t S_(t-1)

    def regret_bound(self, game: Game, horizon: int) -> float | None:
        """Bound the regret, if all groups share one curvature A."""
        # Regret is exactly sum_t c_t |m_t|_A^2, where m_t is the mixture of their minimisers.
        if not (game.curvature == game.curvature[0]).all():
            return None
        return math.fsum(shrinkage(horizon)) * float((game.minimisers * game.pull).sum(1).max())
