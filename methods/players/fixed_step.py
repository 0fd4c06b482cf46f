import numpy as np
from pydantic import Field

from harness import register
from harness.threat_models import Game, OnlineHull, Player, Strategy


@register("fixed_step", defends=[OnlineHull])
class FixedStep(Player):
    """Gradient descent at a constant rate on the last round's risk. Its regret can be linear."""

    rate: float = Field(0.1, gt=0, le=1)
    """The step size, as a fraction of the way to the minimiser in the most curved direction."""

    def play(self, game: Game, horizon: int) -> Strategy:
        theta = np.zeros(game.size)
        step = self.rate / (2 * np.linalg.eigvalsh(game.curvature).max())
        while True:
            theta = theta - step * game.gradient(theta, (yield theta))
