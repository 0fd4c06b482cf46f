from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from harness import Training, register
from harness.methods.propagation.graph import Graph
from harness.methods.propagation.intervals import least_leads
from harness.methods.propagation.relu_network import ReluMethod, ReluModel, farthest
from harness.methods.propagation.tracing import trace
from harness.threat_models import L2Ball, LinfBall, Norm, Radius

BISECTIONS = 20  # on a log scale, so a radius is found to a share of 3e-5
NEAREST = 1e-13  # radius that is searched, over the farthest


@register(
    "interval_bounds",
    certifies=[L2Ball, LinfBall],
    citation="Gowal et al., 2019",
    paper="https://arxiv.org/abs/1810.12715",
)
class IntervalBounds(ReluMethod):
    """Passes an interval for every value through a ReLU network (IBP). It is quick, and loose
    unless the network was trained for it.
    """

    def model(self, graph: Graph) -> "IntervalModel":
        return IntervalModel(graph)


class IntervalModel(ReluModel):
    def radii(self, x: Tensor, prediction: Tensor, norm: Norm) -> Tensor:
        high, tolerance = farthest(x), self.tolerance(x)
        low, certified = NEAREST * high, torch.zeros_like(high)
        for _ in range(BISECTIONS):
            middle = (low * high).sqrt()
            leads = least_leads(self.graph, x, middle, norm, prediction)
            holds = leads.scatter(1, prediction[:, None], torch.inf).amin(1) > tolerance
            low, high = middle.where(holds, low), high.where(holds, middle)
            certified = middle.where(holds, certified)
        return certified


class IntervalTraining(Training, kind="interval"):
    """Cross-entropy on the worst scores that interval bounds allow (Gowal et al., 2019)."""

    epsilon: Radius
    """The radius to train for, in the data's units, as a number or a fraction such as 8/255."""
    norm: Literal["linf", "l2"] = "linf"
    """The norm in which `epsilon` is measured."""
    range: tuple[float, float] | None = (0.0, 1.0)
    """The [low, high] of the inputs, to which an ℓ∞ ball is clipped; null does not clip."""
    warmup: float = Field(0.5, ge=0, le=1)
    """The fraction of the training over which the radius grows linearly from 0 to `epsilon`."""
    clean_weight: float = Field(0.5, ge=0, le=1)
    """The weight of the clean loss after the warm-up, during which it falls from 1."""

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        grown = progress / self.warmup if progress < self.warmup else 1
        norm = Norm(2) if self.norm == "l2" else Norm(torch.inf, self.range)
        graph, scores = trace(network, x)
        worst = -least_leads(graph, x, x.new_full((len(x),), grown * self.epsilon), norm, y)
        robust = grown * (1 - self.clean_weight)
        return (1 - robust) * cross_entropy(scores, y) + robust * cross_entropy(worst, y)
