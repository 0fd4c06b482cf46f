"""The exact ℓ∞ radius of a small ReLU network, by mixed-integer programming.

Each ReLU whose sign is open within a ball gets a binary variable (Tjeng, Xiao and Tedrake, 2019).
Bounds are tight only in a small ball, so the ball grows until it holds a point of another class.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy import optimize, sparse
from torch import Tensor
from torch.nn.functional import pad

from harness import Certificate, ThreatModel, register
from harness.methods.propagation.graph import Graph
from harness.methods.propagation.linear_bounds import LinearBoundsModel, Relaxed
from harness.methods.propagation.relu_network import SHRINK, ReluMethod, farthest
from harness.threat_models import Ball, LinfBall, Norm

GROWTH = 1.25  # of the ball, from one program to the next
SAFETY = 2e-5  # of the ball's radius, taken off for the solver's tolerances of 1e-6
GAP = 1e-5  # relative, at which the solver stops
LARGEST = 2**28  # entries: a variable for each input and ReLU, times the largest layer
FLATTEST = 1e-6  # of a ReLU's upper bound over its lower one, which keeps coefficients in range


@register(
    "milp",
    certifies=[LinfBall],
    citation="Tjeng, Xiao and Tedrake, 2019",
    paper="https://arxiv.org/abs/1711.07356",
)
class Milp(ReluMethod):
    """The exact radius of a small ReLU network, from a mixed-integer solver. Where the solver runs
    out of time, it gives the radius that was proved by then.
    """

    examples_per_shard = 5

    seconds: PositiveFloat = 60
    """The solver's time limit for each example, in seconds."""

    def model(self, graph: Graph) -> "MilpModel":
        variables = sum(node.size for node in graph.nodes if not node.terms)
        if variables * max(node.size for node in graph.nodes) > LARGEST:
            raise ValueError(
                f"network has {variables:,} inputs and ReLUs, too many for an exact solver. Use "
                "linear_bounds."
            )
        return MilpModel(graph, self.seconds)


@dataclass(frozen=True)
class Solution:
    radius: float
    solved: bool
    change: Tensor | None = None  # the shortest that reaches a boundary


class MilpModel(LinearBoundsModel):
    examples_per_call = Milp.examples_per_shard

    def __init__(self, graph: Graph, seconds: float) -> None:
        super().__init__(graph)
        self.seconds, self.solutions = seconds, dict[tuple[bytes, Norm], Solution]()

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        found = [self._solution(row, threat) for row in x]
        radius = torch.tensor([each.radius for each in found], dtype=torch.float64)
        solved = torch.tensor([each.solved for each in found])
        return Certificate(self.predict(x), SHRINK * radius, details={"solved": solved})

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Tensor]:
        if (
            isinstance(threat, LinfBall)
            and (change := self._solution(x, threat).change) is not None
        ):
            yield change.view_as(x)

    def _solution(self, x: Tensor, threat: ThreatModel) -> Solution:
        assert isinstance(threat, Ball)
        x = x.flatten().double()
        if (key := (x.numpy(force=True).tobytes(), threat.norm)) not in self.solutions:
            self.solutions[key] = self._solve(x, threat.norm)
        return self.solutions[key]

    @torch.no_grad()
    def _solve(self, x: Tensor, norm: Norm) -> Solution:
        prediction = self.predict(x[None])
        proved, leads = float(self.radii(x[None], prediction, norm)), self.leads(int(prediction))
        deadline = time.monotonic() + self.seconds
        low, high = norm.box(x, farthest(x) / 2)
        whole_range = float((high - low).max())
        while 0 < proved < whole_range:
            relaxed = Relaxed(self.graph, x, GROWTH * proved, norm)
            least = relaxed.least(len(self.graph.nodes) - 1, leads)
            program, radius, change = Program(relaxed), relaxed.radius, None
            for rival in least.argsort()[: int((least <= self.tolerance(x[None])).sum())]:
                result = program.nearest(leads[rival], radius, deadline - time.monotonic())
                # SciPy gives a rejected program the same status as an infeasible one.
                if not (result.success or result.message.startswith("The problem is infeasible")):
                    return Solution(proved, solved=False, change=change)
                if result.success:
                    bound = result.fun if result.mip_dual_bound is None else result.mip_dual_bound
                    radius = min(radius, relaxed.radius * bound)
                    change = relaxed.radius * x.new_tensor(result.x[: len(x)])
            proved = max(proved, radius - SAFETY * relaxed.radius)
            if change is not None:
                return Solution(proved, True, change)
        return Solution(proved, True)


class Program:
    """A network within one ball, as linear constraints on variables between -1 and 1.

    The variables are the change, each open ReLU's output, whether that is on, and the change's
    length. Every node is affine in the first two.
    """

    def __init__(self, relaxed: Relaxed) -> None:
        graph, x, radius = relaxed.graph, relaxed.x, relaxed.radius
        # A node's row 0 is its constant, and row 1 + j its slope in variable j.
        values = [
            torch.cat([x[None], radius * torch.eye(len(x)).to(x)]).view(-1, *graph.nodes[0].shape)
        ]
        inputs, lows = [x.new_zeros(len(x) + 1, 0)], [x.new_zeros(0)]
        for node in graph.nodes[1:]:
            if node.relu_of is None:
                values.append(node.linear(values).clone())
                values[-1][:1] += node.bias
                continue
            low, high = (ends.flatten() for ends in relaxed.bounds[node.relu_of])
            z, unstable = values[node.relu_of].flatten(1), (low < 0) & (high > 0)
            high = high.maximum(-FLATTEST * low)  # a wider bound holds too
            inputs.append(z[:, unstable] / high[unstable])
            lows.append((low / high)[unstable])
            own = z.new_zeros(int(unstable.sum()), len(high))
            own[:, unstable] = high[unstable].diag()
            values = [torch.cat([v, v.new_zeros(len(own), *v.shape[1:])]) for v in values]
            values.append(torch.cat([z * (low >= 0), own]).view(-1, *node.shape))
        self.scores, self.radius = values[-1], radius
        rows = torch.cat([pad(each.T, (0, len(self.scores) - len(each))) for each in inputs])
        self._constrain(rows.numpy(force=True), torch.cat(lows).numpy(force=True), len(x))
        down, up = (((end - x) / radius).numpy(force=True) for end in relaxed.norm.box(x, radius))
        count = len(rows)
        self.least, self.most = np.r_[down, np.zeros(2 * count + 1)], np.r_[up, np.ones(2 * count)]
        self.binary = np.r_[np.zeros(len(x) + count), np.ones(count), 0]

    def _constrain(self, z: np.ndarray, low: np.ndarray, width: int) -> None:
        """With low <= z <= 1, y = relu(z) is: y >= z, y <= z - low (1 - on), and y <= on."""
        count, constant = len(z), z[:, 0]
        output = sparse.eye_array(count, width + count, k=width)
        excess, change = output - sparse.csr_array(z[:, 1:]), sparse.eye_array(width, width + count)
        length = sparse.csr_array(-np.ones((width, 1)))
        blocks: Any = [
            [-excess, None, None],
            [excess, sparse.diags_array(-low, shape=(count, count)), None],
            [output, -sparse.eye_array(count), None],
            [change, None, length],
            [-change, None, length],
        ]
        self.matrix: Any = sparse.block_array(blocks)
        self.limits = np.r_[-constant, constant - low, np.zeros(count + 2 * width)]

    def nearest(self, lead: Tensor, within: float, seconds: float) -> optimize.OptimizeResult:
        """Minimises the change's length, over the ball's radius, so that this lead is gone."""
        row = (self.scores @ lead).cpu().numpy()
        row /= np.abs(row[1:]).max() or 1
        gone = np.r_[row[1:], np.zeros(len(self.binary) + 1 - len(row))]
        return optimize.milp(
            np.eye(1, len(self.binary), len(self.binary) - 1)[0],
            integrality=self.binary,
            bounds=optimize.Bounds(self.least, np.r_[self.most, within / self.radius]),
            constraints=[
                optimize.LinearConstraint(self.matrix, ub=self.limits),
                optimize.LinearConstraint(gone, ub=-row[0]),
            ],
            options={"time_limit": max(seconds, 0), "mip_rel_gap": GAP},
        )
