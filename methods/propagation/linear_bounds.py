from functools import partial

import torch
from torch import Tensor

from harness import Certificate, ThreatModel, register
from harness.methods.propagation.graph import Graph, Interval
from harness.methods.propagation.interval_bounds import IntervalModel
from harness.methods.propagation.intervals import propagate, substitute
from harness.methods.propagation.relu_network import SHRINK, ReluMethod, farthest
from harness.threat_models import Ball, L2Ball, LinfBall, Norm

MOST_ROUNDS = 30  # of the search on the radius
PRECISION = 1e-3  # relative, at which it stops


@register(
    "linear_bounds",
    certifies=[L2Ball, LinfBall],
    citation="Wong and Kolter, 2018; Zhang et al., 2018",
    paper="https://arxiv.org/abs/1811.00866",
)
class LinearBounds(ReluMethod):
    """Bounds each ReLU of a network by two lines, and substitutes them backwards (CROWN)."""

    unlisted = ("sequential",)

    sequential: bool = False
    """Only decides the budgets, which is several times faster. A radius may not be the largest."""

    def model(self, graph: Graph) -> "LinearBoundsModel":
        return (AtBudgets if self.sequential else LinearBoundsModel)(graph)


class Relaxation:
    """For low <= z <= high: floor z <= relu(z) <= slope z + intercept."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        unstable = (low < 0) & (high > 0)
        on = (low >= 0).double()
        self.slope = torch.where(unstable, high / (high - low), on)
        self.intercept = torch.where(unstable, -self.slope * low, 0)
        self.floor = torch.where(unstable, high > -low, on)  # whichever of 0 and 1 loses less


class Relaxed:
    """A network within one ball: bounds on every node, and lines around every ReLU."""

    def __init__(self, graph: Graph, x: Tensor, radius: float, norm: Norm) -> None:
        self.graph, self.x, self.radius, self.norm = graph, x, radius, norm
        self.bounds: list[Interval] = []
        self.relaxations: dict[int, Relaxation] = {}
        before_relu = {node.relu_of for node in graph.nodes}
        for number in propagate(graph, x[None], x.new_tensor([radius]), norm, self.bounds):
            if (source := graph.nodes[number].relu_of) is not None:
                self.relaxations[number] = Relaxation(*self.bounds[source])
            if number in before_relu and not self._exact(number):
                self._tighten(number)

    def lower_line(self, node: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds each row's function of a node from below, by value + slope @ change."""
        slopes, constant = substitute(self.graph, node, rows, self._through_relu)
        slope = slopes[0].flatten(1)
        return slope @ self.x + constant, slope

    def least(self, node: int, rows: Tensor) -> Tensor:
        value, slope = self.lower_line(node, rows)
        return value - self.norm.fall(slope, self.x, self.radius)

    def _exact(self, number: int) -> bool:
        """Whether intervals lose nothing up to this node."""
        if self.norm.order == 2:
            return number in self.graph.input_norms
        return [term.source for term in self.graph.nodes[number].terms] == [0]

    def _tighten(self, number: int) -> None:
        """Only where the interval holds 0: elsewhere the ReLU is linear already."""
        shape = self.bounds[number][0].shape
        low, high = (ends.flatten().clone() for ends in self.bounds[number])
        if len(unstable := ((low < 0) & (high > 0)).nonzero()[:, 0]):
            both = (
                self.least(number, torch.cat([rows, -rows]))
                for rows in self.graph.basis(number, unstable)
            )
            least, minus_most = torch.cat([each.view(2, -1) for each in both], 1)
            low[unstable] = low[unstable].maximum(least)
            high[unstable] = high[unstable].minimum(-minus_most)
            self.bounds[number] = low.view(shape), high.view(shape)

    def _through_relu(self, number: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        lines = self.relaxations[number]
        constant = rows.clamp(max=0).flatten(1) @ lines.intercept.flatten()
        return rows * torch.where(rows > 0, lines.floor, lines.slope), constant


class LinearBoundsModel(IntervalModel):
    def radii(self, x: Tensor, prediction: Tensor, norm: Norm) -> Tensor:
        by_intervals = super().radii(x, prediction, norm).tolist()
        rows = zip(x, prediction.tolist(), by_intervals, self.tolerance(x).tolist(), strict=True)
        return x.new_tensor([self._radius(*row, norm) for row in rows])

    def _reach(
        self, x: Tensor, prediction: int, tolerance: float, norm: Norm, radius: float
    ) -> float:
        """How far the leads' lower lines, which hold within `radius`, stay positive."""
        leads, last = self.leads(prediction), len(self.graph.nodes) - 1
        value, slope = Relaxed(self.graph, x, radius, norm).lower_line(last, leads)
        return float(norm.distance(value - tolerance, slope, x).min())

    def _radius(
        self, x: Tensor, prediction: int, low: float, tolerance: float, norm: Norm
    ) -> float:
        reach = partial(self._reach, x, prediction, tolerance, norm)
        # The radius of the linearised network is exact for a linear one, and seldom too small.
        high = min(reach(0), float(farthest(x)))
        # On a network that was trained for intervals, lines seldom gain: one round shows that.
        middle = low * (1 + PRECISION / 2) if low else high
        for _ in range(MOST_ROUNDS):
            if high <= low * (1 + PRECISION):
                break
            # Lines that hold on a ball hold on any smaller one. Those of a larger one are worse.
            if (reached := reach(middle)) >= middle:
                low, high = middle, min(high, reached)
            else:
                low, high = max(low, reached), middle
            middle = (low * high) ** 0.5 if low else high / 2
        return max(low, min(high, reach(high))) if high > low else low


class AtBudgets(LinearBoundsModel):
    @torch.no_grad()
    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        assert isinstance(threat, Ball)
        prediction, flat, radii = self.predict(x), x.flatten(1).double(), []
        for own, answer, tolerance in zip(
            flat, prediction.tolist(), self.tolerance(x), strict=True
        ):
            proved = 0.0
            for budget in (budget / SHRINK**2 for budget in threat.budgets):
                reached = self._reach(own, answer, float(tolerance), threat.norm, budget)
                proved = max(proved, min(reached, budget))
                if reached < budget:
                    break
            radii.append(SHRINK * proved)
        return Certificate(prediction, flat.new_tensor(radii), stopped_early=True)
