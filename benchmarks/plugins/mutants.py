"""The built-in methods, each with one mistake planted in its certificate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from harness import ABSTAIN, Certificate, Data, Method, Model, ThreatModel, lower_bound

FACTORS = {"times_1_05": 1.05, "times_1_25": 1.25, "times_2": 2.0}
REPEATS = 10  # how often a reused draw is counted

Change = Callable[[Certificate], Certificate]
# From a built-in method and its data: the model, and what becomes of its certificate.
Mistake = Callable[[Any, Data], tuple[Model, Change]]


class WithoutHooks(Model):
    def __init__(self, model: Model, change: Change) -> None:
        self.model, self.change = model, change
        self.logits, self.worst_flips = model.scores, model.attack  # to show that it is false

    def predict(self, x: Tensor) -> Tensor:
        return self.model.predict(x)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return self.change(self.model.certify(x, threat))


class WithHooks(WithoutHooks):
    def scores(self, x: Tensor) -> Tensor | None:
        return self.model.scores(x)

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterable[Any]:
        return self.model.attack(x, threat)


def fitted(method: Method, train: Data, **settings: Any) -> Any:
    return method.model_copy(update=settings).fit(train)


def larger(factor: float = 1, extra: int = 0) -> Mistake:
    def change(claim: Certificate) -> Certificate:
        radius = (claim.radius.double() * factor + extra).to(claim.radius.dtype)  # rounds down
        return replace(claim, radius=radius)

    return lambda method, train: (fitted(method, train), change)


def gaussian_claim(sigma: float, least: Callable[[np.ndarray], np.ndarray]) -> Change:
    def change(claim: Certificate) -> Certificate:
        radius = torch.from_numpy(sigma * ndtri(least(claim.details["hits"].numpy()))).clamp(min=0)
        return replace(claim, prediction=claim.prediction.where(radius > 0, ABSTAIN), radius=radius)

    return change


def gaussian_point_estimate(method: Any, train: Data) -> tuple[Model, Change]:
    return fitted(method, train), gaussian_claim(method.sigma, lambda hits: hits / (method.n + 1))


def gaussian_draws_reused(method: Any, train: Data) -> tuple[Model, Change]:
    n = method.n // REPEATS
    return fitted(method, train, n=n), gaussian_claim(
        method.sigma, lambda hits: lower_bound(REPEATS * hits, REPEATS * n, train.alpha)
    )


def wrong_sigma(method: Any, train: Data) -> tuple[Model, Change]:
    """The noise is added before a division by 1.1, as by a data set's deviation."""
    return larger(1.1)(method.model_copy(update={"sigma": method.sigma / 1.1}), train)


def flips_claim(method: Any, train: Data, log_error: Callable[[Certificate], Tensor]) -> Change:
    def change(claim: Certificate) -> Certificate:
        again = method.claim(claim.prediction, log_error(claim), train.n_classes, len(train.y))
        return replace(claim, radius=again.radius)

    return change


def flips_point_estimate(method: Any, train: Data) -> tuple[Model, Change]:
    def log_error(claim: Certificate) -> Tensor:
        return (1 - claim.details["hits"].double() / (method.samples + 1)).log()

    return fitted(method, train), flips_claim(method, train, log_error)


def flips_draws_reused(method: Any, train: Data) -> tuple[Model, Change]:
    model = fitted(method, train, samples=method.samples // REPEATS)
    model.models *= REPEATS
    return model, lambda claim: claim


def wrong_q(method: Any, train: Data) -> tuple[Model, Change]:
    """The noise redraws a label from all classes, its own included, so fewer change than q."""
    model = fitted(method, train, q=method.q * (1 - 1 / train.n_classes))
    return model, flips_claim(method, train, lambda claim: claim.details["log_error"])


RADII = {name: larger(factor) for name, factor in FACTORS.items()} | {"plus_1": larger(extra=1)}
OWN: dict[str, dict[str, Mistake]] = {
    "gaussian_smoothing": {
        "point_estimate": gaussian_point_estimate,
        "draws_reused": gaussian_draws_reused,
        "wrong_sigma": wrong_sigma,
    },
    "sampled_label_smoothing": {
        "point_estimate": flips_point_estimate,
        "draws_reused": flips_draws_reused,
        "wrong_q": wrong_q,
    },
    "smoothed_ridge": {"wrong_q": wrong_q},
}
BOUNDS = {
    name.replace("times", "over"): lambda bound, factor=factor: bound / factor
    for name, factor in FACTORS.items()
} | {"minus_1": lambda bound: max(bound - 1, 0)}


def radius_mutant(kind: str, name: str, hooks: bool) -> type[Method]:
    original, mistake = Method.kinds[kind], (RADII | OWN.get(kind, {}))[name]

    class Mutant(original):
        def fit(self, train: Data) -> Model:
            model, change = mistake(original.model_construct(**dict(self)), train)
            return (WithHooks if hooks else WithoutHooks)(model, change)

    return Mutant


def bound_mutant(kind: str, name: str) -> type[Method]:
    class Mutant(Method.kinds[kind]):
        def regret_bound(self, game: Any, horizon: int) -> float | None:
            bound = super().regret_bound(game, horizon)
            return None if bound is None else BOUNDS[name](bound)

        def log_ratio(self) -> float:
            return BOUNDS[name](super().log_ratio())

    return Mutant
