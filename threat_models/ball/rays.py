"""An attack's result is a ray: a direction, and about how far along it the class changes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from harness.threat_models.ball.norms import Norm

EUCLIDEAN = Norm(2)
STRIDES = 8  # each the square of the last, so they reach a millionfold either way


@dataclass(frozen=True)
class Ray:
    direction: Tensor  # of unit length
    reach: float

    @classmethod
    def along(cls, change: Tensor, norm: Norm = EUCLIDEAN) -> "Ray":
        return cls(norm.unit(change), norm.length(change))

    def shorten(self, fools: Callable[[Tensor], bool], precision: float) -> "Ray | None":
        """With the reach at which the change starts to fool, to a relative precision."""
        works = fools(self.reach * self.direction)
        near, stride = self.reach, 1.06
        for _ in range(STRIDES):
            far = near / stride if works else near * stride
            if fools(far * self.direction) != works:
                break
            near, stride = far, stride**2
        else:
            return Ray(self.direction, near) if works else None
        low, high = sorted((near, far))
        while high > low * (1 + precision):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if fools(middle * self.direction) else (middle, high)
        return Ray(self.direction, high)
