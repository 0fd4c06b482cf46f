"""Minimises sum_i CE(V z_i, y_i) + sum_j penalty_j |V_j|^2 / 2, by L-BFGS with exact steps.

Classes are rows and examples are columns, which makes the thin products several times faster on a
CPU. Scores are linear in V, so a line search needs no product. No step depends on a value that the
host has read, so a GPU is seldom waited for.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

TOLERANCE = 2e-8  # the fall in loss per example that is still expected when descent stops
MOST_STEPS, HISTORY = 500, 20
LINE_ROUNDS, LEVEL = 4, 0.1  # a line search ends once the slope is this share of the first
ASKED_EVERY = 8  # steps, whether a GPU has finished
MOST_WEIGHTS, MOST_CLASSES = 5000, 100  # for which the Hessian is formed
NEGLIGIBLE = 1e-3  # curvature that an example adds between two classes
TINY = 1e-30


@dataclass(frozen=True)
class Iterate:
    v: Tensor
    scores: Tensor  # V Z
    p: Tensor  # their softmax


@dataclass(frozen=True)
class Objective:
    z: Tensor
    penalty: Tensor
    y: Tensor
    inverse: Tensor | None = None  # of a Hessian near the optimum. It only speeds up descent.

    def at(self, v: Tensor, scores: Tensor | None = None) -> Iterate:
        scores = v @ self.z if scores is None else scores
        return Iterate(v, scores, scores.softmax(0))

    def descend(
        self, at: Iterate, enough: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> Iterate:
        """The optimum, or the first V at which `enough(V, the next step)` holds twice running."""
        history = deque[tuple[Tensor, Tensor, Tensor]](maxlen=HISTORY)
        done = held = self.y.new_zeros((), dtype=torch.bool)
        gradient = self._gradient(at)
        for number in range(1, MOST_STEPS):
            step = -self._preconditioned(gradient, history)
            slope = (gradient * step).sum()
            done = done | ~(-slope / 2 > TOLERANCE * len(self.y))
            if enough:
                done, held = done | (held & (holds := enough(at.v, step))), holds
            if (done.is_cpu or number % ASKED_EVERY == 0) and done:
                break
            before, at = at, self._along(at, step.masked_fill(done, 0), slope.masked_fill(done, 0))
            earlier, gradient = gradient, self._gradient(at)
            moved, turned = at.v - before.v, gradient - earlier
            curvature = (moved * turned).sum()
            history.append((moved, turned, (1 / curvature).where(curvature > TINY, 0)))
        return at

    def response(self, at: Iterate, gradient: Tensor, steps: int) -> Tensor:
        """About (H^-1 g) Z, by conjugate gradients. A known inverse gives it in one step."""
        effects, left = torch.zeros_like(at.scores), gradient
        direction = self._scaled(left)
        size = (left * direction).sum()
        for number in range(1, steps + 1):
            change = direction @ self.z
            bent = at.p * (change - (at.p * change).sum(0))
            curvature = (bent * change).sum() + (self.penalty * direction.square()).sum()
            effects += (length := size / curvature.clamp(min=TINY)) * change
            if number < steps:
                left = left - length * (self._back(bent) + self.penalty * direction)
                before, size = size, (left * (scaled := self._scaled(left))).sum()
                direction = scaled + size / before.clamp(min=TINY) * direction
        return effects

    def inverse_hessian(self, at: Iterate) -> Tensor | None:
        classes, width = at.v.shape
        if at.v.numel() > MOST_WEIGHTS or classes > MOST_CLASSES:
            return None
        examples = self.z.T.contiguous()
        hessian = torch.diag(self.penalty.double().repeat(classes))
        blocks = hessian.view(classes, width, classes, width).transpose(1, 2)
        for a, b in combinations(range(classes), 2):  # diag(p) - pp' is a sum over pairs of classes
            rows = ((weight := at.p[a] * at.p[b]) > NEGLIGIBLE).nonzero()[:, 0]
            scaled = examples[rows] * weight[rows, None].sqrt()
            blocks[[a, b], [a, b]] += (block := scaled.T @ scaled)
            blocks[[a, b], [b, a]] -= block
        hessian.diagonal().add_(NEGLIGIBLE)  # for what was left out, and for rounding
        return torch.cholesky_inverse(torch.linalg.cholesky(hessian).float())

    def _back(self, slopes: Tensor) -> Tensor:
        return (self.z @ slopes.T).T  # in this order, it is up to twice as fast

    def _gradient(self, at: Iterate) -> Tensor:
        errors = at.p.scatter_add(0, self.y[None], -torch.ones_like(at.p[:1]))
        return self._back(errors) + self.penalty * at.v

    def _scaled(self, gradient: Tensor) -> Tensor:
        if self.inverse is None:
            return gradient
        return (self.inverse @ gradient.flatten()).view(gradient.shape)

    def _preconditioned(
        self, left: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]]
    ) -> Tensor:
        """The two loops of L-BFGS (Nocedal, 1980)."""
        shares = []
        for moved, turned, weight in reversed(history):
            shares.append(weight * (moved * left).sum())
            left = left - shares[-1] * turned
        step = self._scaled(left)
        if history and self.inverse is None:
            _, turned, weight = history[-1]
            step = step / (weight * turned.square().sum()).where(weight > 0, 1)
        for (moved, turned, weight), share in zip(history, reversed(shares), strict=True):
            step = step + (share - weight * (turned * step).sum()) * moved
        return step

    def _along(self, start: Iterate, step: Tensor, first_slope: Tensor) -> Iterate:
        """About the least point on a line, by Newton's method within a bracket."""
        change, stiffness = step @ self.z, (self.penalty * step.square()).sum()
        squares, first = change.square(), (start.p * change).sum(0)

        def curvature(p: Tensor, mean: Tensor) -> Tensor:
            return (((p * squares).sum(0) - mean.square()).sum() + stiffness).clamp(min=TINY)

        t = -first_slope / curvature(start.p, first)
        # The curvature grows at most as exp(reach t) (Bach, 2010), so up to `low` the loss falls.
        reach = (2 * change.abs().max()).clamp(min=TINY)
        low, high = (t * reach).log1p() / reach, torch.full_like(t, torch.inf)
        for _ in range(LINE_ROUNDS):
            at = self.at(start.v + t * step, start.scores.addcmul(change, t))
            mean = (at.p * change).sum(0)
            slope = first_slope + (mean - first).sum() + t * stiffness
            level = slope.abs() <= -LEVEL * first_slope
            if level.is_cpu and level:
                return at
            low, high = t.where(level | (slope < 0), low), t.where(slope > 0, high)
            newton = t - slope / curvature(at.p, mean)
            inside = (newton > low) & (newton < high)
            t = t.where(level, newton.where(inside, (low * high.minimum(16 * t)).sqrt()))
        return self.at(start.v + low * step, start.scores.addcmul(change, low))
