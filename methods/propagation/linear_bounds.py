import torch
from torch import Tensor

from harness import Data, register
from harness.methods.propagation.relu_network import Dense, ReluMethod, ReluModel
from harness.threat_models import L2Ball

BISECTIONS = 14


@register("linear_bounds", certifies=[L2Ball], citation="Wong and Kolter, 2018; Zhang et al., 2018")
class LinearBounds(ReluMethod):
    """Bounds each ReLU of a small network by two lines, and substitutes them backwards (CROWN)."""

    def fit(self, train: Data) -> "LinearBoundsModel":
        return LinearBoundsModel(self.layers(train))


class Relaxation:
    """For low <= z <= high: floor z <= relu(z) <= slope z + intercept."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        unstable = (low < 0) & (high > 0)
        on = (low >= 0).double()
        self.slope = torch.where(unstable, high / (high - low), on)
        self.intercept = torch.where(unstable, -self.slope * low, 0)
        self.floor = torch.where(unstable, high > -low, on)  # whichever of 0 and 1 loses less


class LinearBoundsModel(ReluModel):
    def radius(self, x: Tensor, prediction: int) -> float:
        margins = self.margins(prediction)
        # Start from the radius of the linearised network, which is exact for a linear one.
        high = self._reach(x, margins, 0)
        low = min(high, self._reach(x, margins, high)) if high < torch.inf else 0
        high = min(high, 1e3 * (1 + float(x.norm())))
        for _ in range(BISECTIONS if low < high else 0):
            middle = (low + high) / 2
            reach = self._reach(x, margins, middle)
            # Lines that hold on a ball hold on any smaller one.
            low, high = max(low, min(middle, reach)), high if reach >= middle else middle
        return low

    def _reach(self, x: Tensor, margins: Dense, radius: float) -> float:
        """Return how far the margins' linear lower bounds, valid within `radius`, stay positive."""
        relaxations: list[Relaxation] = []
        for layer in self.layers[:-1]:
            both = Dense(*(torch.cat([v, -v]) for v in (layer.weight, layer.bias)))
            value, steepness = self._lower_line(x, both, relaxations)
            low, minus_high = (value - radius * steepness).chunk(2)
            relaxations.append(Relaxation(low, -minus_high))
        value, steepness = self._lower_line(x, margins, relaxations)
        return float(torch.where(value > 0, value / steepness, 0).min())

    def _lower_line(
        self, x: Tensor, outputs: Dense, relaxations: list[Relaxation]
    ) -> tuple[Tensor, Tensor]:
        """Bound each output from below by value - steepness |change|, through the relaxed ReLUs."""
        weight, bias = outputs.weight, outputs.bias
        for relaxed, layer in reversed(list(zip(relaxations, self.layers, strict=False))):
            bias = bias + weight.clamp(max=0) @ relaxed.intercept
            weight = weight * torch.where(weight > 0, relaxed.floor, relaxed.slope)
            weight, bias = weight @ layer.weight, bias + weight @ layer.bias
        return weight @ x + bias, weight.norm(dim=1)
