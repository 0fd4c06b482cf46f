"""The geometry of a ball, which its attacks and its certificates share."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor
from torch.nn.functional import pad


def _from_fraction(value: object) -> object:
    if not (isinstance(value, str) and "/" in value):
        return value
    try:
        above, below = map(Fraction, value.split("/"))
        return float(above / below)
    except (ValueError, ArithmeticError) as error:
        raise ValueError("should be a number, or a fraction such as 8/255") from error


Radius = Annotated[
    float,
    Field(ge=0, le=1e9, strict=True),
    BeforeValidator(_from_fraction, json_schema_input_type=float | str),
]


@dataclass(frozen=True)
class Norm:
    """How a change to an input is measured. Under ℓ∞, the result may also be clipped to a range."""

    order: float  # 2 or infinity
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.order not in (2, math.inf) or (self.range and self.order == 2):
            raise ValueError("a norm is ℓ2 or ℓ∞, and only ℓ∞ takes a range")

    def length(self, change: Tensor) -> float:
        return float(torch.linalg.vector_norm(change.double(), self.order))

    def unit(self, change: Tensor) -> Tensor:
        return change / (self.length(change) or 1)

    def steepest(self, slope: Tensor) -> Tensor:
        """The change of length 1 along which a function with this gradient rises most."""
        return self.unit(slope) if self.order == 2 else slope.sign()

    def project(self, change: Tensor) -> Tensor:
        """A change of length 1 near this one."""
        return self.unit(change if self.order == 2 else change.clamp(-1, 1))

    def clip(self, x: Tensor) -> Tensor:
        return x.clamp(*self.range) if self.range else x

    def box(self, x: Tensor, radius: float | Tensor) -> tuple[Tensor, Tensor]:
        """The least and the largest value of each input within the ball around x."""
        return self.clip(x - radius).minimum(x), self.clip(x + radius).maximum(x)

    def fall(self, weight: Tensor, x: Tensor, radius: float) -> Tensor:
        """How far each row of `weight @ x` can fall within the ball. Here x is one flat input."""
        if self.order == 2:
            return radius * weight.square().sum(-1).sqrt()
        low, high = self.box(x, radius)
        return weight.clamp(min=0) @ (x - low) + weight.clamp(max=0) @ (x - high)

    def distance(self, lead: Tensor, weight: Tensor, x: Tensor) -> Tensor:
        """The radius at which each row of `weight @ x` can first fall by its `lead`."""
        if not self.range:
            return (lead / self.fall(weight, x, 1)).where(lead > 0, 0)
        # The fall is sum_i |w_i| min(r, room_i). That is the least of some lines: for each k, the
        # line on which the k inputs with the least room have reached the end of the range.
        low, high = self.box(x, math.inf)
        room, order = torch.where(weight > 0, x - low, high - x).sort(-1)
        sizes = weight.abs().gather(-1, order)
        spent = pad((sizes * room).cumsum(-1), (1, 0))
        slopes = pad(sizes.flip(-1).cumsum(-1).flip(-1), (0, 1))
        left = lead[..., None] - spent
        return (left / slopes).where(left > 0, 0).amax(-1)
