"""Minimises sum_i CE(W x_i, y_i) + l2 |W|^2 / 2, where x_i ends in a constant 1.

It works in a label-free basis, W = V M', in which L-BFGS needs few steps. Classes are rows and
examples are columns, which makes the thin products several times faster on a CPU.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import pad

from harness import Data, Inputs, Method, Model, ThreatModel, register
from harness.methods.learners.descent import TYPICAL_CURVATURE
from harness.threat_models import Flips

TOLERANCE = 2e-8  # the fall in loss per example at which L-BFGS stops
REFINEMENTS = 10  # warm-started refits per attacked example, at most


@register("logistic_regression", citation="attack by Koh and Liang, 2017")
class LogisticRegression(Method):
    """Multinomial logistic regression with no defence, attacked through influence functions."""

    l2: PositiveFloat = 1.0

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        x = _with_constant(inputs.x)
        spread, axes = torch.linalg.eigh(x.T @ x)
        scale = (TYPICAL_CURVATURE * spread.clamp(min=0) + self.l2).rsqrt()
        basis = axes * scale  # M' (c X'X + l2 I) M = I
        penalty = self.l2 * scale.square()
        return {"basis": basis, "z": (basis.T @ x.T).float(), "penalty": penalty.float()}

    def fit(self, train: Data) -> "LogisticModel":
        z = train.prepared["z"]
        return LogisticModel(train, z.new_zeros(train.n_classes, len(z)))


class LogisticModel(Model):
    def __init__(self, train: Data, start: Tensor) -> None:
        self.train, self.z, self.penalty = train, train.prepared["z"], train.prepared["penalty"]
        self.v = self._minimise(
            lambda v: -(v @ self.z).log_softmax(0).gather(0, train.y[None]).double().sum(), start
        )

    def predict(self, x: Tensor) -> Tensor:
        return (self._embed(x) @ self.v.double().T).argmax(1)

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        point = self._embed(x[None])[0]
        scores, (winner, rival) = (self.v.double() @ point).topk(2)
        # Relabelling i from y to k lowers the margin m by about e_yi - e_ki: e = (H^-1 dm/dV) Z.
        gradient = torch.zeros_like(self.v)
        gradient[winner], gradient[rival] = point, -point
        effects = self._inverse_hessian_times(gradient) @ self.z
        least, labels = effects.min(0)
        gains, order = (effects.gather(0, self.train.y[None])[0] - least).sort(descending=True)
        order = order[gains > 0]
        estimate = int((gains.cumsum(0) <= scores[0] - scores[1]).sum()) + 1
        flips = Flips(order, labels[order])
        yield replace(flips, enough=self._refine(flips, point, int(winner), estimate))

    def _refine(self, flips: Flips, point: Tensor, winner: int, count: int) -> int | None:
        """Correct the first-order estimate by secant steps on warm-started refits."""
        model, fails, left, works, over = self, 0, self._margin(point, winner), None, 0.0
        for _ in range(REFINEMENTS):
            count = min(count, len(flips))
            y = flips.first(count).applied_to(self.train.y)
            model = LogisticModel(replace(self.train, y=y), model.v)
            if (margin := model._margin(point, winner)) >= 0:
                fails, left = count, margin
            else:
                works, over = count, margin
            if works is None:
                count = 2 * fails + 1
            elif works - fails > 1:
                count = min(fails + 1 + int((works - fails) * left / (left - over)), works - 1)
            else:
                break
        return works

    def _margin(self, point: Tensor, winner: int) -> float:
        scores = (self.v.double() @ point).tolist()
        return float(scores.pop(winner) - max(scores))

    def _inverse_hessian_times(self, gradient: Tensor) -> Tensor:
        p = (self.v @ self.z).softmax(0)
        length = float(gradient.norm()) or 1.0

        def quadratic(u: Tensor) -> Tensor:  # u'Hu / 2 - u'g is least at H^-1 g
            change = u @ self.z
            variance = (p * change.square()).sum(0) - (p * change).sum(0).square()
            return variance.double().sum() / 2 - (u * gradient).sum() / length

        return self._minimise(quadratic, torch.zeros_like(gradient)) * length

    def _minimise(self, loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
        """Minimise `loss` plus the l2 penalty."""
        v = start.clone().requires_grad_()
        optimiser = torch.optim.LBFGS(
            [v],
            max_iter=500,
            tolerance_change=TOLERANCE * len(self.train.y),
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def evaluate() -> Tensor:
            optimiser.zero_grad()
            value = loss(v) + (self.penalty * v.square()).double().sum() / 2
            value.backward()
            return value

        optimiser.step(evaluate)
        return v.detach()

    def _embed(self, x: Tensor) -> Tensor:
        return _with_constant(x) @ self.train.prepared["basis"]


def _with_constant(x: Tensor) -> Tensor:
    return pad(x.flatten(1).double(), (0, 1), value=1)
