from collections.abc import Callable, Iterator

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from harness import register
from harness.threat_models import Descent

Gradient = Callable[[Tensor], Tensor]


@register("gradient_descent")
class GradientDescent(Descent):
    """Plain steps down the whole training set's gradient."""

    lr: PositiveFloat = 0.1
    """The learning rate, which is constant."""

    def descend(self, weights: Tensor, gradient: Gradient) -> Iterator[Tensor]:
        while True:
            weights = weights - self.lr * gradient(weights)
            yield weights

    def edge(self) -> float:
        return 2 / self.lr


@register("sam", citation="Foret et al., 2021", paper="https://arxiv.org/abs/2010.01412")
class Sam(Descent):
    """Sharpness-aware minimisation: each step takes its gradient from a little way uphill."""

    lr: PositiveFloat = 0.1
    """The learning rate, which is constant."""
    rho: NonNegativeFloat = 0.05
    """How far uphill the gradient is taken, as an ℓ2 distance between weights."""

    def descend(self, weights: Tensor, gradient: Gradient) -> Iterator[Tensor]:
        while True:
            uphill = weights + self.rho * normalize(gradient(weights), dim=0)
            weights = weights - self.lr * gradient(uphill)
            yield weights


@register("adam", citation="Kingma and Ba, 2015", paper="https://arxiv.org/abs/1412.6980")
class Adam(Descent):
    """Adam on the whole training set. It rescales each weight's step, so 2 / lr does not apply."""

    lr: PositiveFloat = 0.001
    """The learning rate, which is constant."""

    def descend(self, weights: Tensor, gradient: Gradient) -> Iterator[Tensor]:
        optimiser = torch.optim.Adam([weights], self.lr)
        while True:
            weights.grad = gradient(weights)
            optimiser.step()
            yield weights
