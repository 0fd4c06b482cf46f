"""Where things go in a chart of a metric over the budget. The templates draw it, as inline SVG,
so that it needs no script and takes its colours from the stylesheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.leaderboard.standings import Bracket


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    most_budget: float
    most_value: float
    left: int = 44
    right: int = 18
    top: int = 10
    bottom: int = 42

    def x(self, budget: float) -> float:
        span = self.width - self.left - self.right
        return round(self.left + span * budget / (self.most_budget or 1), 1)

    def y(self, value: float) -> float:
        span = self.height - self.top - self.bottom
        return round(self.top + span * (1 - value / self.most_value), 1)

    @property
    def x_ticks(self) -> list[float]:
        return _ticks(self.most_budget, self.width // 60)

    @property
    def y_ticks(self) -> list[float]:
        return _ticks(self.most_value, self.height // 45)

    def line(self, curve: Sequence[Bracket], end: str) -> str:
        """SVG points for one end of the bracket; empty if it was not measured."""
        values = ((point.budget, getattr(point, end).value) for point in curve)
        return " ".join(f"{self.x(b)},{self.y(v)}" for b, v in values if v is not None)

    def marks(self, values: dict[float, float]) -> list[tuple[float, float]]:
        """Where quoted values go, if they are within the chart."""
        return [(self.x(b), self.y(v)) for b, v in values.items() if b <= self.most_budget]

    def band(self, curve: Sequence[Bracket]) -> str:
        low, high = self.line(curve, "certified_audited"), self.line(curve[::-1], "attacked")
        return f"{low} {high}" if low and high else ""


def _ticks(most: float, count: int) -> list[float]:
    """At most `count` steps of 1, 2 or 5 times a power of ten; whole steps to a whole end."""
    if most <= 0:
        return [0]
    least = max(most / count, 1 if isinstance(most, int) else 0)
    power = 10 ** math.floor(math.log10(least))
    step = next(m * power for m in (1, 2, 5, 10) if m * power >= least)
    return [round(i * step, 12) for i in range(int(most / step + 1e-9) + 1)]
