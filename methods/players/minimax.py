import math

import numpy as np

from harness import register
from harness.threat_models import Game, OnlineHull, Player, Strategy, shrinkage


@register("minimax_player", certifies=[OnlineHull], citation="Takimoto and Warmuth, 2000")
class MinimaxPlayer(Player):
    """The leader, shrunk towards 0 by as much as the rounds left call for. It is optimal for the
    two points, and has a bound only where all groups have the same curvature.
    """

    def play(self, game: Game, horizon: int) -> Strategy:
        weights = yield np.zeros(game.size)
        for done, c in enumerate(shrinkage(horizon)[1:], start=1):
            weights = weights + (yield c * done * game.leader(weights))  # c_t S_(t-1)

    def regret_bound(self, game: Game, horizon: int) -> float | None:
        """With one curvature A, regret is exactly sum_t c_t |m_t|^2 in its norm, where m_t is the
        mixture of the groups' minimisers.
        """
        if not (game.curvature == game.curvature[0]).all():
            return None
        return math.fsum(shrinkage(horizon)) * float((game.minimisers * game.pull).sum(1).max())
