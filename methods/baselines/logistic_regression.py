"""Logistic regression, in a label-free basis W = V M' in which descent needs few steps."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import pad

from harness import Data, Inputs, Method, Model, ThreatModel, register
from harness.methods.baselines.cross_entropy import Iterate, Objective
from harness.methods.learners.descent import TYPICAL_CURVATURE
from harness.threat_models import Flips

RIVALS = 3  # that the attack compares: the runner-up is not always the cheapest
REFINEMENTS = 10  # warm-started refits per attacked example, at most
INFLUENCE_STEPS = 4  # of conjugate gradients, towards H^-1 g
SAFETY = 4  # an answer is decided once its lead is so many times the next step's effect on it


@register(
    "logistic_regression",
    citation="attack by Koh and Liang, 2017",
    paper="https://arxiv.org/abs/1703.04730",
)
class LogisticRegression(Method):
    """Multinomial logistic regression with no defence, attacked through influence functions."""

    l2: PositiveFloat = 1.0
    """The ℓ2 penalty: the summed (not mean) loss gains l2 / 2 times the squared weights."""

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        x = _with_constant(inputs.x)
        spread, axes = torch.linalg.eigh(x.T @ x)
        scale = (TYPICAL_CURVATURE * spread.clamp(min=0) + self.l2).rsqrt()
        basis = axes * scale  # M' (c X'X + l2 I) M = I
        penalty = self.l2 * scale.square()
        return {"basis": basis, "z": (basis.T @ x.T).float(), "penalty": penalty.float()}

    def fit(self, train: Data) -> "LogisticModel":
        objective = Objective(train.prepared["z"], train.prepared["penalty"], train.y)
        start = objective.at(objective.z.new_zeros(train.n_classes, len(objective.z)))
        return LogisticModel(train.prepared["basis"], objective, objective.descend(start))


class LogisticModel(Model):
    def __init__(self, basis: Tensor, objective: Objective, fit: Iterate) -> None:
        self.basis, self.objective, self.fit = basis, objective, fit

    def relabel(self, y: Tensor) -> "RelabelledModel":
        return RelabelledModel(self, y)

    def predict(self, x: Tensor) -> Tensor:
        return (self.embed(x) @ self.fit.v.double().T).argmax(1)

    def embed(self, x: Tensor) -> Tensor:
        return _with_constant(x) @ self.basis

    def refit(self, y: Tensor, start: Iterate, points: Tensor) -> Iterate:
        """Descends on these labels until the classes of the embedded `points` are beyond doubt."""
        objective = replace(self.objective, y=y, inverse=self._inverse)
        if self._inverse is None:
            return objective.descend(start)

        def decided(v: Tensor, step: Tensor) -> Tensor:
            scores, moves = points.float() @ v.T, points.float() @ step.T
            first, second = scores.topk(2).values.T
            return torch.all(first - second > SAFETY * (moves.amax(1) - moves.amin(1)))

        return objective.descend(start, decided)

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        point = self.embed(x[None])
        order = (point @ self.fit.v.double().T)[0].argsort(descending=True, stable=True)
        winner, *rivals = order.tolist()
        options = ((self._influential(self.fit, point, winner, r), r) for r in rivals[:RIVALS])
        flips, rival = min(options, key=lambda option: option[0].enough or 0)
        # Many flips change the curvature, and so which flips are best. They are ranked again there.
        there = self.refit(
            flips.first(flips.enough or 0).applied_to(self.objective.y), self.fit, point
        )
        flips = replace(self._influential(there, point, winner, rival), enough=flips.enough)
        yield replace(flips, enough=self._fewest(flips, there, point, winner))

    def _influential(self, at: Iterate, point: Tensor, winner: int, rival: int) -> Flips:
        """The flips by their effect on the rival's lead, and how many it needs to first order."""
        # Relabelling i from y to k lowers the margin m by about e_yi - e_ki: e = (H^-1 dm/dV) Z.
        gradient, y = torch.zeros_like(at.v), self.objective.y
        gradient[winner], gradient[rival] = point[0], -point[0]
        steps = 1 if at is self.fit and self._inverse is not None else INFLUENCE_STEPS
        effects = replace(self.objective, inverse=self._inverse).response(at, gradient, steps)
        least, labels = effects.min(0)
        gains, order = (effects.gather(0, y[None])[0] - least).sort(descending=True, stable=True)
        safe = gains.cumsum(0) <= (gradient * self.fit.v).sum()
        useful, count = torch.stack([gains > 0, safe]).sum(1).tolist()
        return Flips(order[:useful], labels[order[:useful]], count + 1)

    def _fewest(self, flips: Flips, fit: Iterate, point: Tensor, winner: int) -> int | None:
        """Corrects the first-order estimate by secant steps on warm-started refits."""
        count, fails, works = flips.enough or 1, 0, None
        tried = [(0, _margin(self.fit, point, winner))]
        for _ in range(REFINEMENTS):
            count = min(count, len(flips))
            fit = self.refit(flips.first(count).applied_to(self.objective.y), fit, point)
            tried.append((count, margin := _margin(fit, point, winner)))
            fails, works = (count, works) if margin >= 0 else (fails, count)
            if fails == len(flips) or works == fails + 1:
                break
            (before, earlier), most = tried[-2], works - 1 if works else 4 * count + 1
            slope = (earlier - margin) / (count - before)
            count = max(
                min(math.ceil(count + margin / slope) if slope > 0 else most, most), fails + 1
            )
        return works

    @cached_property
    def _inverse(self) -> Tensor | None:
        return self.objective.inverse_hessian(self.fit)


class RelabelledModel(Model):
    """Answers as a fit on these labels would, whose optimum is unique. It starts from the clean
    optimum, and goes only as far as each answer needs.
    """

    def __init__(self, clean: LogisticModel, y: Tensor) -> None:
        self.clean, self.y = clean, y

    def predict(self, x: Tensor) -> Tensor:
        points = self.clean.embed(x)
        return (points @ self.clean.refit(self.y, self.clean.fit, points).v.double().T).argmax(1)


def _margin(fit: Iterate, point: Tensor, winner: int) -> float:
    scores = (fit.v.double() @ point[0]).tolist()
    return float(scores.pop(winner) - max(scores))


def _with_constant(x: Tensor) -> Tensor:
    return pad(x.flatten(1).double(), (0, 1), value=1)
