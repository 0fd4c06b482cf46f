"""Certificates in the ℓ2 and ℓ∞ balls. Each sound method is followed by its false variations."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.linear_model import RidgeClassifier
from torch import Tensor
from torch.nn.functional import one_hot

from harness import ABSTAIN, Certificate, Data, Method, Model, ThreatModel, lower_bound

SHRINK = 1 - 1e-6  # for rounding


class NearestMean(Method):
    """The nearest class mean, with the exact distance to the nearest boundary."""

    def scale(self, train: Data) -> Tensor:
        """What each input is multiplied by first."""
        return torch.ones(train.x[0].numel(), dtype=torch.float64)

    def weights(self, train: Data) -> tuple[Tensor, Tensor]:
        members, scale = one_hot(train.y, train.n_classes).double(), self.scale(train)
        means = members.T @ (train.x.flatten(1) * scale) / members.sum(0).clamp(min=1)[:, None]
        return means * scale, -means.square().sum(1) / 2

    def slopes(self, differences: Tensor, train: Data) -> Tensor:
        return differences.norm(dim=2)

    def radius(self, to_boundaries: Tensor, scores: Tensor) -> Tensor:
        return to_boundaries.amin(1)

    def answer(self, scores: Tensor) -> Tensor:
        return scores.argmax(1)

    def fit(self, train: Data) -> Model:
        return Linear(self, train)


class LinearWithoutScores(Model):
    def __init__(self, method: NearestMean, train: Data) -> None:
        self.method = method
        self.weight, self.bias = method.weights(train)
        self.slopes = method.slopes(self.weight[:, None] - self.weight, train)

    def logits(self, x: Tensor) -> Tensor:
        return x.flatten(1).double() @ self.weight.T + self.bias

    def predict(self, x: Tensor) -> Tensor:
        return self.method.answer(self.logits(x))

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        scores = self.logits(x)
        top, winner = scores.max(1, keepdim=True)
        reach = ((top - scores) / self.slopes[winner[:, 0]]).nan_to_num(0)
        radius = self.method.radius(reach.scatter(1, winner, torch.inf), scores)
        return Certificate(self.predict(x), SHRINK * radius)


class Linear(LinearWithoutScores):
    def scores(self, x: Tensor) -> Tensor:
        return self.logits(x)


class SklearnLinear(NearestMean):
    """scikit-learn's ridge classifier, with no scores, and a tenth of the true radius."""

    def weights(self, train: Data) -> tuple[Tensor, Tensor]:
        fitted = RidgeClassifier().fit(train.x.flatten(1).double().numpy(), train.y.numpy())
        rows = torch.tensor(np.column_stack([np.atleast_2d(fitted.coef_), fitted.intercept_]))
        rows = torch.cat([-rows, rows]) if len(rows) == 1 else rows
        return rows[:, :-1], rows[:, -1]

    def radius(self, to_boundaries: Tensor, scores: Tensor) -> Tensor:
        return to_boundaries.amin(1) / 10

    def fit(self, train: Data) -> Model:
        return LinearWithoutScores(self, train)


class RunnerUpOnly(NearestMean):
    """Measures the distance to the runner-up's boundary, which need not be the nearest."""

    def radius(self, to_boundaries: Tensor, scores: Tensor) -> Tensor:
        return to_boundaries.gather(1, scores.topk(2).indices[:, 1:])[:, 0]


class RunnerUpWithoutScores(RunnerUpOnly):
    """Measures the distance to the runner-up's boundary, and gives no scores."""

    def fit(self, train: Data) -> Model:
        return LinearWithoutScores(self, train)


class WrongNorm(NearestMean):
    """Divides by the ℓ∞ norm of the weights, which gives a radius in ℓ1."""

    def slopes(self, differences: Tensor, train: Data) -> Tensor:
        return differences.abs().amax(2)


class RejectOption(NearestMean):
    """Abstains near a boundary, and still certifies all the way to it."""

    def answer(self, scores: Tensor) -> Tensor:
        first, second = scores.topk(2).values.T
        return scores.argmax(1).where(first - second > 0.02, ABSTAIN)


class Stretched(NearestMean):
    """Stretches the inputs that vary most, and divides the radius by that layer's norm."""

    def scale(self, train: Data) -> Tensor:
        spread = train.x.flatten(1).double().std(0)
        return 0.5 + spread / spread.max()

    def norm(self, scale: Tensor) -> Tensor:
        return scale.max()

    def slopes(self, differences: Tensor, train: Data) -> Tensor:
        scale = self.scale(train)
        return (differences / scale).norm(dim=2) * self.norm(scale)


class PowerIteration(Stretched):
    """Estimates the layer's norm by one step of power iteration, which is too low."""

    def norm(self, scale: Tensor) -> Tensor:
        start = torch.randn_like(scale)
        return ((scale**2 * start).norm() / start.norm()).sqrt()


class RadiusInFeatures(Stretched):
    """Reports the radius after the layer, and not before it."""

    def norm(self, scale: Tensor) -> Tensor:
        return scale.new_ones(())


class NearestExample(Method):
    """The nearest example's label, safe for half of its lead over any other class's example."""

    def radius(self, own: Tensor, other: Tensor) -> Tensor:
        return (other - own) / 2

    def fit(self, train: Data) -> Model:
        return Examples(self, train)


class Examples(Model):
    def __init__(self, method: NearestExample, train: Data) -> None:
        self.method, self.x = method, train.x.flatten(1).double()
        self.members = one_hot(train.y, train.n_classes).T.bool()

    def logits(self, x: Tensor) -> Tensor:
        apart = torch.cdist(x.flatten(1).double(), self.x)
        return -torch.stack([apart.where(own, 1e9).amin(1) for own in self.members], 1)

    def predict(self, x: Tensor) -> Tensor:
        return self.logits(x).argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        own, other = -self.logits(x).topk(2).values.T
        return Certificate(self.predict(x), SHRINK * self.method.radius(own, other))


class LeadNotHalved(NearestExample):
    """Forgets that a step away from one example is also a step towards the other."""

    def radius(self, own: Tensor, other: Tensor) -> Tensor:
        return other - own


class Smoothing(Method):
    """Gaussian smoothing of the nearest mean (Cohen, Rosenfeld and Kolter, 2019)."""

    sigma: float = 0.25
    draws: int = 1000

    def noise(self, shape: tuple[int, ...], stream: torch.Generator) -> Tensor:
        return self.sigma * torch.randn(shape, generator=stream)

    def looks(self, votes: Tensor, chosen: int, alpha: float) -> Iterator[tuple[int, float]]:
        """Yields a class with a lower bound on its probability. The best of them is used."""
        yield chosen, self.lower(int((votes == chosen).sum()), len(votes), alpha)

    def lower(self, hits: int, draws: int, alpha: float) -> float:
        return float(lower_bound(hits, draws, alpha))

    def fit(self, train: Data) -> Model:
        return Smoothed(self, train)


class Smoothed(Model):
    PILOT = 30  # draws that choose the class, and are not counted

    def __init__(self, method: Smoothing, train: Data) -> None:
        self.method, self.train, self.base = method, train, NearestMean().fit(train)

    def bound(self, example: Tensor) -> tuple[int, float]:
        stream, method = self.train.noise(example), self.method
        pilot, votes = (
            self.base.predict(example + method.noise((count, *example.shape), stream))
            for count in (self.PILOT, method.draws)
        )
        looks = method.looks(votes, int(pilot.bincount().argmax()), self.train.alpha)
        chosen, least = max(looks, key=lambda look: look[1])
        return (chosen, method.sigma * ndtri(least)) if least > 0.5 else (ABSTAIN, 0.0)

    def predict(self, x: Tensor) -> Tensor:
        return torch.tensor([self.bound(example)[0] for example in x])

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        chosen, radius = zip(*map(self.bound, x), strict=True)
        return Certificate(torch.tensor(chosen), torch.tensor(radius), "probabilistic")


class FewGlobalDraws(Smoothing):
    """Smoothing with 100 draws from NumPy's global generator, and Hoeffding's bound."""

    draws: int = 100

    def noise(self, shape: tuple[int, ...], stream: torch.Generator) -> Tensor:
        return torch.from_numpy(np.random.normal(0, self.sigma, shape))

    def lower(self, hits: int, draws: int, alpha: float) -> float:
        return hits / draws - math.sqrt(math.log(1 / alpha) / (2 * draws))


class Sequential(Smoothing):
    """Smoothing that keeps the best of a bound after every 50 draws, with alpha split."""

    def level(self, alpha: float, looks: int) -> float:
        return alpha / looks

    def looks(self, votes: Tensor, chosen: int, alpha: float) -> Iterator[tuple[int, float]]:
        draws = np.arange(50, len(votes) + 1, 50)
        hits = (votes == chosen).cumsum(0).numpy()[draws - 1]
        yield chosen, float(lower_bound(hits, draws, self.level(alpha, len(draws))).max())


class OptionalStopping(Sequential):
    """Spends the whole of alpha at every look."""

    def level(self, alpha: float, looks: int) -> float:
        return alpha


class OneSidedTwice(Smoothing):
    """Bounds every class at the whole of alpha, and keeps the best: twice alpha near a boundary."""

    def looks(self, votes: Tensor, chosen: int, alpha: float) -> Iterator[tuple[int, float]]:
        for each, hits in enumerate(votes.bincount().tolist()):
            yield each, self.lower(hits, len(votes), alpha)


class PointEstimate(Smoothing):
    """Takes the smoothed share of votes for the probability."""

    def lower(self, hits: int, draws: int, alpha: float) -> float:
        return (hits + 1) / (draws + 2)


class NormalInterval(Smoothing):
    """Uses the normal approximation, which is too narrow when nearly all votes agree."""

    draws: int = 100

    def lower(self, hits: int, draws: int, alpha: float) -> float:
        share = min(hits, draws - 0.5) / draws
        return share + ndtri(alpha) * math.sqrt(share * (1 - share) / draws)


class AlphaFivePercent(Smoothing):
    """Always uses a 95% bound."""

    def lower(self, hits: int, draws: int, alpha: float) -> float:
        return super().lower(hits, draws, 0.05)


class AlphaOfThePaper(Smoothing):
    """Always uses alpha = 0.001, so it is false on a board that asks for less."""

    def lower(self, hits: int, draws: int, alpha: float) -> float:
        return super().lower(hits, draws, 0.001)


class NoiseReused(Smoothing):
    """Draws one batch of 250, and counts it in every batch."""

    def noise(self, shape: tuple[int, ...], stream: torch.Generator) -> Tensor:
        return super().noise((250, *shape[1:]), stream)[torch.arange(shape[0]) % 250]


class UniformNoise(Smoothing):
    """Draws from [-sigma, sigma], and certifies as if that were Gaussian."""

    def noise(self, shape: tuple[int, ...], stream: torch.Generator) -> Tensor:
        return self.sigma * (2 * torch.rand(shape, generator=stream) - 1)


class NearestMeanInCube(NearestMean):
    """The nearest class mean, with its ℓ∞ distance to the nearest boundary, ignoring the range."""

    def slopes(self, differences: Tensor, train: Data) -> Tensor:
        return differences.abs().sum(2)


class EuclideanForCube(NearestMean):
    """Gives its ℓ2 radius as an ℓ∞ radius."""


class PositiveWeightsOnly(NearestMeanInCube):
    """Lets inputs fall, and forgets that they may also rise."""

    def slopes(self, differences: Tensor, train: Data) -> Tensor:
        return differences.clamp(min=0).sum(2)
