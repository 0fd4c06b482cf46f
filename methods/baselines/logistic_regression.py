"""Minimises sum_i CE(W x_i, y_i) + l2 |W|^2 / 2, where x_i ends in a constant 1.

It works in a label-free basis, W = V M', in which L-BFGS needs few steps. Classes are rows and
examples are columns, which makes the thin products several times faster on a CPU.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import pad

from harness import Data, Inputs, Method, Model, ThreatModel, register
from harness.methods.learners.descent import TYPICAL_CURVATURE
from harness.threat_models import Flips

TOLERANCE = 2e-8  # the fall in loss per example at which L-BFGS stops
RIVALS = 3  # that the attack compares: the runner-up is not always the cheapest
REFINEMENTS = 10  # warm-started refits per attacked example, at most
MOST_WEIGHTS, MOST_CLASSES = 5000, 100  # for which the Hessian is formed
NEGLIGIBLE = 1e-3  # curvature that an example adds between two classes

Loss = Callable[[Tensor], tuple[Tensor, Tensor]]  # from scores to its value and its gradient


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
        z = train.prepared["z"]
        return LogisticModel(train, z.new_zeros(train.n_classes, len(z)))


class LogisticModel(Model):
    def __init__(self, train: Data, start: Tensor, whitener: Tensor | None = None) -> None:
        self.train, self.z, self.penalty = train, train.prepared["z"], train.prepared["penalty"]
        labels = train.y[None]

        def cross_entropy(scores: Tensor) -> tuple[Tensor, Tensor]:
            log_p = scores.log_softmax(0)
            loss = -log_p.gather(0, labels).double().sum()
            return loss, log_p.exp_().scatter_add_(0, labels, -torch.ones_like(log_p[:1]))

        self.v = self._minimise(cross_entropy, start, whitener)

    def relabelled(self, y: Tensor) -> "LogisticModel":
        """The fit on these labels, from this one's optimum and curvature. The optimum is unique."""
        return LogisticModel(replace(self.train, y=y), self.v, self._whitener)

    def predict(self, x: Tensor) -> Tensor:
        return (self._embed(x) @ self.v.double().T).argmax(1)

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        point = self._embed(x[None])[0]
        winner, *rivals = (self.v.double() @ point).argsort(descending=True, stable=True).tolist()
        options = (self._influential(point, winner, rival) for rival in rivals[:RIVALS])
        estimate, flips = min(options, key=lambda option: option[0])
        yield replace(flips, enough=self._refine(flips, point, winner, estimate))

    def _influential(self, point: Tensor, winner: int, rival: int) -> tuple[int, Flips]:
        """How many flips make the rival win, to first order, and the flips by their effect."""
        # Relabelling i from y to k lowers the margin m by about e_yi - e_ki: e = (H^-1 dm/dV) Z.
        gradient = torch.zeros_like(self.v)
        gradient[winner], gradient[rival] = point, -point
        effects = self._inverse_hessian_times(gradient) @ self.z
        least, labels = effects.min(0)
        gains, order = (effects.gather(0, self.train.y[None])[0] - least).sort(descending=True)
        order = order[gains > 0]
        margin = (self.v[winner] - self.v[rival]).double() @ point
        return int((gains.cumsum(0) <= margin).sum()) + 1, Flips(order, labels[order])

    def _refine(self, flips: Flips, point: Tensor, winner: int, count: int) -> int | None:
        """Correct the first-order estimate by secant steps on warm-started refits."""
        model, fails, left, works, over = self, 0, self._margin(point, winner), None, 0.0
        for _ in range(REFINEMENTS):
            count = min(count, len(flips))
            y = flips.first(count).applied_to(self.train.y)
            model = LogisticModel(replace(self.train, y=y), model.v, self._whitener)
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

        def quadratic(change: Tensor) -> tuple[Tensor, Tensor]:  # u'Hu / 2 - u'g is least at H^-1 g
            slope = p * (change - (p * change).sum(0))
            return (slope * change).double().sum() / 2, slope

        zeros = torch.zeros_like(gradient)
        return self._minimise(quadratic, zeros, self._whitener, gradient / length) * length

    @cached_property
    def _whitener(self) -> Tensor | None:
        """M with M'HM near I, for the Hessian H at the optimum. It only speeds up descent."""
        if self.v.numel() > MOST_WEIGHTS or len(self.v) > MOST_CLASSES:
            return None
        p, (classes, width) = (self.v @ self.z).softmax(0), self.v.shape
        examples = self.z.T.contiguous()
        hessian = torch.diag(self.penalty.double().repeat(classes))
        blocks = hessian.view(classes, width, classes, width).transpose(1, 2)
        for a, b in combinations(range(classes), 2):  # diag(p) - pp' is a sum over pairs of classes
            rows = ((weight := p[a] * p[b]) > NEGLIGIBLE).nonzero()[:, 0]
            scaled = examples[rows] * weight[rows, None].sqrt()
            blocks[[a, b], [a, b]] += (block := scaled.T @ scaled)
            blocks[[a, b], [b, a]] -= block
        hessian.diagonal().add_(NEGLIGIBLE)  # for what was left out, and for rounding
        factor = torch.linalg.cholesky(hessian, upper=True).float()
        identity = torch.eye(len(factor), device=factor.device)
        inverse: Tensor = torch.linalg.solve_triangular(factor, identity, upper=True)
        return inverse

    def _minimise(
        self, loss: Loss, start: Tensor, whitener: Tensor | None, linear: Tensor | float = 0
    ) -> Tensor:
        """Minimise loss(V Z) - <linear, V> + the l2 penalty, over V = start + whitener @ step."""
        step = torch.zeros_like(start).flatten().requires_grad_()
        # L-BFGS shortens its first step unless the gradient is small. In these units it is.
        unit = 1.0 if whitener is None else 1e3
        optimiser = torch.optim.LBFGS(
            [step],
            max_iter=500,
            tolerance_change=TOLERANCE * len(self.train.y) / unit**2,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def point() -> Tensor:
            moved = step.detach() if whitener is None else whitener @ step.detach()
            return start + unit * moved.view_as(start)

        def evaluate() -> Tensor:
            value, slope = loss((v := point()) @ self.z)
            # In this order, the product is over twice as fast as the one that autograd makes.
            gradient = ((self.z @ slope.T).T + self.penalty * v - linear).flatten()
            step.grad = gradient if whitener is None else gradient @ whitener / unit
            return (value + ((self.penalty * v / 2 - linear) * v).double().sum()) / unit**2

        optimiser.step(evaluate)
        return point()

    def _embed(self, x: Tensor) -> Tensor:
        return _with_constant(x) @ self.train.prepared["basis"]


def _with_constant(x: Tensor) -> Tensor:
    return pad(x.flatten(1).double(), (0, 1), value=1)
