"""Regret bounds. Each sound player is followed by its false variations."""

import math

import numpy as np

from harness.threat_models import Game, Player, Strategy


class Descent(Player):
    """Projected gradient descent at the rate 1 / (m t): regret G² H_T / (2 m) (Hazan, 2007)."""

    def ball(self, game: Game) -> float:
        """A radius that holds the minimiser of every mixture."""
        return np.linalg.norm(game.pull, axis=1).max() / np.linalg.eigvalsh(game.curvature).min()

    def convexity(self, game: Game) -> float:
        return 2 * np.linalg.eigvalsh(game.curvature).min()

    def steepest(self, game: Game) -> float:
        largest = np.linalg.eigvalsh(game.curvature).max()
        return 2 * (largest * self.ball(game) + np.linalg.norm(game.pull, axis=1).max())

    def rate(self, done: int) -> float:
        return 1 / done

    def play(self, game: Game, horizon: int) -> Strategy:
        theta, ball, convexity = np.zeros(game.size), self.ball(game), self.convexity(game)
        for done in range(1, horizon + 1):
            theta = theta - self.rate(done) / convexity * game.gradient(theta, (yield theta))
            theta *= ball / max(np.linalg.norm(theta), ball, 1e-300)

    def regret_bound(self, game: Game, horizon: int) -> float:
        harmonic = math.fsum(1 / done for done in range(1, horizon + 1))
        return self.steepest(game) ** 2 * harmonic / (2 * self.convexity(game))


class GradientAtOrigin(Descent):
    """Bounds the gradient where it starts, and not over the whole ball."""

    def steepest(self, game: Game) -> float:
        return 2 * np.linalg.norm(game.pull, axis=1).max()


class RateOfAnotherTheorem(Descent):
    """Steps by 1 / √t, and keeps the logarithmic bound. It fails only in long games."""

    def rate(self, done: int) -> float:
        return done**-0.5


class LogForHarmonic(Descent):
    """Writes ln T for 1 + 1/2 + ... + 1/T. It fails only in short games."""

    def regret_bound(self, game: Game, horizon: int) -> float:
        return self.steepest(game) ** 2 * math.log(horizon) / (2 * self.convexity(game))


class Still(Player):
    """Always plays 0, and so loses at most the best group's gain in each round. That is exact."""

    def play(self, game: Game, horizon: int) -> Strategy:
        while True:
            yield np.zeros(game.size)

    def gains(self, game: Game) -> np.ndarray:
        return (game.minimisers * game.pull).sum(1)

    def regret_bound(self, game: Game, horizon: int) -> float:
        return horizon * float(self.gains(game).max())


class MeanOverGroups(Still):
    """Averages over the groups, where the adversary takes the worst."""

    def regret_bound(self, game: Game, horizon: int) -> float:
        return horizon * float(self.gains(game).mean())
