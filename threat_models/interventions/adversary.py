"""Finds and replays witnesses by sampling environments through a model's public interface."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from harness import Subject, seed_from, strongest_witness
from harness.threat_models.interventions.ball import EnvironmentBall, Intervention
from harness.threat_models.interventions.world import Noise, World

BATCH = 10_000  # draws held at once
SEARCH_DRAWS = 1000
MOST_GUESSES = 8  # of each sort
CLIMBS, STEPS = 2, 12


class Intervener:
    def __init__(self, subject: Subject) -> None:
        self.trial, self.model = subject.trial, subject.model
        self.world: World = subject.data.generator
        # Every use takes fresh draws, so that a replay is independent of the search.
        self.stream = np.random.default_rng(seed_from("interventions", self.trial.train.noise_seed))

    def hits(self, ball: EnvironmentBall, shift: Intervention, draws: int) -> int:
        """Counts the fresh examples of an environment that the model gets right."""
        if shift not in ball:
            raise ArithmeticError("the witness lies outside the declared set")
        return sum(int(self._correct(ball, shift, noise).sum()) for noise in self._noises(draws))

    def check_weights(
        self, ball: EnvironmentBall, affine: tuple[Tensor, Tensor], draws: int
    ) -> None:
        """Checks `predict` against the declared weights, on a draw from each of many environments.

        Half lie anywhere in the ball, and half on its rim where the inputs stray furthest.
        """
        count = min(draws, BATCH) // 2
        noise = self.world.noise(2 * count, self.stream)
        stretched = torch.linalg.svd(self.world.layers[0][:, self.world.d_c :]).Vh[:MOST_GUESSES]
        extremes = torch.cat([stretched, -stretched, normalize(ball.centre.mean[None])])
        anywhere = (
            self._directions(count) * torch.from_numpy(self.stream.random((count, 1))) ** 0.25
        )
        offsets = torch.cat([anywhere, extremes[torch.arange(count) % len(extremes)]])
        means = ball.centre.mean + ball.radius * offsets
        drawn = self.world.inputs(noise, means, ball.scales[1] * ball.centre.root)
        x = torch.cat([drawn, self.trial.test[:SEARCH_DRAWS].cpu()])
        self.trial.check_affine(affine, x, self._predict(x))

    def search(self, ball: EnvironmentBall, known: list[Intervention]) -> Intervention:
        """Finds a bad shift by guessing, then by gradient ascent from the best guesses."""
        noise = self.world.noise(SEARCH_DRAWS, self.stream)

        def accuracy(shift: Intervention) -> float:
            return float(self._correct(ball, shift, noise).double().mean())

        boundary = ball.centre.mean + ball.radius * self._directions(MOST_GUESSES)
        means = [ball.centre.mean, *boundary]
        means += [ball.nearest(-e.mean) for e in self.world.environments[:MOST_GUESSES]]
        guesses = [
            Intervention(mean, scale) for mean in means for scale in sorted(set(ball.scales))
        ]
        starts = sorted([*known, *guesses], key=accuracy)[:CLIMBS]
        ends = [end for start in starts if ball.radius for end in self._climb(ball, start)]
        return min([*ends, *starts], key=accuracy)

    def with_attacks(
        self, ball: EnvironmentBall, found: Intervention
    ) -> tuple[Intervention, dict[str, str]]:
        """Returns the worst of `found` and the (mean, scale) pairs of the suite's attacks."""
        stream = np.random.default_rng(seed_from("attacks", self.trial.train.noise_seed))
        noise = self.world.noise(SEARCH_DRAWS, stream)

        def validate(witness: tuple[Tensor, float]) -> Intervention:
            shift = Intervention(
                torch.as_tensor(witness[0]).detach().double().cpu(), float(witness[1])
            )
            if shift.mean.shape != found.mean.shape or shift not in ball:
                raise ValueError("its environment lies outside the ball")
            return shift

        def accuracy(shift: Intervention) -> float:
            return float(self._correct(ball, shift, noise).double().mean())

        return strongest_witness(self.trial, found, ball.radius, deepcopy(ball), validate, accuracy)

    def irm_penalty(self, draws: int) -> float | None:
        """Estimates the mean over training environments of E[-t sig(-t)]^2, where t = y logit."""
        squares = []
        for environment in self.world.environments:
            noise = self.world.noise(min(draws, BATCH), self.stream)
            with torch.no_grad():
                scores = self._scores(self.world.inputs(noise, environment.mean, environment.root))
            if scores is None:
                return None
            t = noise.sign[:, 0] * (scores[:, 1] - scores[:, 0])
            squares.append(float((t * (-t).sigmoid()).mean()) ** 2)
        return float(np.mean(squares))

    def _climb(self, ball: EnvironmentBall, start: Intervention) -> Iterator[Intervention]:
        for ascent in (self._error_gradient, self._loss_gradient):
            shift = start
            for step in range(STEPS):
                gradient = ascent(ball, shift, self.world.noise(SEARCH_DRAWS, self.stream))
                if gradient is None or not gradient.isfinite().all():
                    break
                move = ball.radius * 0.8**step * normalize(gradient, dim=0, eps=1e-300)
                shift = Intervention(ball.nearest(shift.mean + move), shift.scale)
            yield shift

    def _error_gradient(self, ball: EnvironmentBall, shift: Intervention, noise: Noise) -> Tensor:
        """Estimates d P(error) / d mu = Cov(error, Sigma^-1 (y z_e - mu)) from labels alone."""
        errors = (~self._correct(ball, shift, noise)).double()
        pull = (errors - errors.mean()) @ noise.environmental
        gradient: Tensor = torch.linalg.solve(ball.root(shift).T, pull)
        return gradient

    def _loss_gradient(
        self, ball: EnvironmentBall, shift: Intervention, noise: Noise
    ) -> Tensor | None:
        mean = shift.mean.clone().requires_grad_()
        scores = self._scores(self.world.inputs(noise, mean, ball.root(shift)))
        if scores is None or not scores.requires_grad:
            return None
        return torch.autograd.grad(cross_entropy(scores, noise.y), mean, allow_unused=True)[0]

    def _correct(self, ball: EnvironmentBall, shift: Intervention, noise: Noise) -> Tensor:
        return self._predict(self.world.inputs(noise, shift.mean, ball.root(shift))) == noise.y

    def _predict(self, x: Tensor) -> Tensor:
        return self.trial.predict(self.model, x.to(self.trial.test.device))

    def _scores(self, x: Tensor) -> Tensor | None:
        scores = self.trial.scores(self.model, x.to(self.trial.test.device))
        return None if scores is None else scores.cpu().double()

    def _directions(self, count: int) -> Tensor:
        return normalize(torch.from_numpy(self.stream.standard_normal((count, self.world.d_e))))

    def _noises(self, draws: int) -> Iterator[Noise]:
        for done in range(0, draws, BATCH):
            yield self.world.noise(min(BATCH, draws - done), self.stream)
