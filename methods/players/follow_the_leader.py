import numpy as np
import scipy

from harness import register
from harness.threat_models import Game, OnlineHull, Player, Strategy


@register(
    "follow_the_leader",
    certifies=[OnlineHull],
    citation="Rosenfeld, Ravikumar and Risteski, 2022",
    paper="https://arxiv.org/abs/2102.13128",
)
class FollowTheLeader(Player):
    """ERM on the mixtures of all past rounds, pooled."""

    def play(self, game: Game, horizon: int) -> Strategy:
        weights = yield np.zeros(game.size)
        while True:
            weights = weights + (yield game.leader(weights))

    def regret_bound(self, game: Game, horizon: int) -> float:
        """Return first + k^2 D^2 (1/2 + ... + 1/T); for the two points, 1 + 4 (1/2 + ... + 1/T).

        With F_t the sum of the first t risks, regret = sum_t F_t(theta_t) - min F_t. Round t > 1
        adds v' B_t^-1 v / t, where B_t is the mean curvature so far, v is a mixture of the
        A_g (theta_t - c_g), and c_g minimises R_g. If every A_g <= k A_h, that is at most
        k^2 max_g |theta_t - c_g|^2 / t in the norm of B_(t-1). There theta_t - c_g is a projection
        of the c_h - c_g, so its square is at most D^2 = max |c_h - c_g|^2, in the norm of A_h.
        """
        curvatures, best = game.curvature, game.minimisers
        k = max(scipy.linalg.eigvalsh(a, b)[-1] for a in curvatures for b in curvatures)
        steps = best[:, None] - best
        spread = np.einsum("hgi,hij,hgj->hg", steps, curvatures, steps).max()
        first = (best * game.pull).sum(1).max()  # R_g(0) - min R_g
        return float(first + k**2 * spread * (1 / np.arange(2, horizon + 1)).sum())
