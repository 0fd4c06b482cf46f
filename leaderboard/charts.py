"""Chart layout. Templates draw it as inline SVG, which needs no script and is styled by CSS."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from harness.leaderboard.palette import COLOURS
from harness.results.records import Chart, ThreatDescription
from harness.results.row import Bracket


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    logarithmic: bool = False
    percent: bool = False

    @classmethod
    def spanning(cls, values: Iterable[float], logarithmic: bool) -> Self:
        shown = [value for value in values if value > 0 or not logarithmic] or [1]
        high = float(max(shown)) if any(value % 1 for value in shown) else max(shown)
        return cls(min(shown) if logarithmic else min(*shown, 0), high, logarithmic)

    def pad(self) -> "Axis":
        if self.logarithmic:
            return Axis(self.low / 1.3, self.high * 1.3, True)
        return Axis(self.low, float(self.high * 1.05))

    def share(self, value: float) -> float:
        """Returns a value's position on the axis, from 0 to 1."""
        scale = math.log if self.logarithmic else float
        low, high, at = map(scale, (self.low, self.high, max(value, self.low)))
        return (at - low) / (high - low or 1)

    def ticks(self, most: int) -> list[float]:
        if not self.logarithmic:
            return _even_ticks(self.low, self.high, most)
        base = 2 if self.high <= 2**most * self.low and self.high < 1000 and self.low > 0.5 else 10
        ends = (round(math.log(end, base), 9) for end in (self.low, self.high))
        powers = range(math.ceil(next(ends)), math.floor(next(ends)) + 1)
        return [base**k for k in powers[:: math.ceil(len(powers) / most) or 1]] or [self.low]

    def label(self, tick: float) -> str:
        if self.percent:
            return f"{100 * tick:g}%"
        if 0 < abs(tick) < 0.001:
            return f"{tick:.1e}".replace(".0e", "e").replace("e-0", "e-")
        return f"{tick / 1000:,g}k" if abs(tick) >= 10_000 else f"{tick:,g}"


@dataclass(frozen=True)
class Key:
    """An entry of a chart's legend."""

    colour: str
    text: str
    style: str = ""  # the class of its line; "absent" if none is drawn
    row: str = ""  # the id of its row

    def lines(self, width: int) -> list[str]:
        return wrap(self.text, width - 80)


def by_position(chart: Chart) -> list[Key]:
    names = (line.name for line in chart.series if not line.guide)
    return [Key(f"c{place % len(COLOURS)}", name) for place, name in enumerate(names)]


def wrap(text: str, width: float) -> list[str]:
    """Breaks a text into lines that fit a width in pixels, as SVG does not."""
    return textwrap.wrap(text, int(width / 6.6), break_on_hyphens=False) or [""]


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    across: Axis
    up: Axis
    left: int = 44
    right: int = 18
    top: int = 30
    bottom: int = 42

    @classmethod
    def of_brackets(
        cls, width: int, height: int, threat: ThreatDescription, curves: Sequence[Sequence[Bracket]]
    ) -> Self:
        points = [point for curve in curves for point in curve]
        # Among several rows, an attack is drawn only where there is no certificate.
        ends = [p.certified for p in points]
        ends += [p.attacked for p in points if len(curves) == 1 or p.certified.value is None]
        values = [end.value for end in ends if end.value is not None]
        # Rows of a metric without a natural range may be orders of magnitude apart.
        fitted = Axis.spanning(values, logarithmic=len(curves) > 1).pad()
        up = Axis(0, 1.0, percent=True) if threat.unit == "share" else fitted
        return cls(width, height, Axis.spanning(threat.budgets, threat.log_budget), up)

    @classmethod
    def of_chart(cls, width: int, height: int, chart: Chart) -> Self:
        if chart.scatter:
            shares = Axis(0, 1.0, percent=True)
            return cls(width, height, shares, shares)
        xs = [x for line in chart.series for x in line.x] or [0]
        across = Axis.spanning(xs, True) if chart.logarithmic else Axis(min(xs), max(xs))
        up = Axis.spanning((y for line in chart.series for y in line.y), chart.logarithmic)
        return cls(width, height, across, up.pad())

    @property
    def floor(self) -> int:
        return self.height - self.bottom

    def x(self, value: float) -> float:
        span = self.width - self.left - self.right
        return round(self.left + span * self.across.share(value), 1)

    def y(self, value: float) -> float:
        return round(self.floor - (self.floor - self.top) * self.up.share(value), 1)

    @property
    def x_ticks(self) -> list[float]:
        return self.across.ticks(self.width // 60)

    @property
    def y_ticks(self) -> list[float]:
        return self.up.ticks(self.height // 45)

    def points(self, xs: Sequence[float], ys: Sequence[float | None]) -> str:
        """Formats points for SVG, leaving out those that were not measured."""
        pairs = zip(xs, ys, strict=True)
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in pairs if y is not None)

    def line(self, curve: Sequence[Bracket], end: str) -> str:
        """Formats one end of the bracket as SVG points."""
        return self.points([p.budget for p in curve], [getattr(p, end).value for p in curve])

    def marks(self, values: dict[float, float]) -> list[tuple[float, float]]:
        """Returns the positions of the published values that lie within the chart."""
        return [(self.x(b), self.y(v)) for b, v in values.items() if b <= self.across.high]

    def band(self, curve: Sequence[Bracket]) -> str:
        low, high = self.line(curve, "certified_audited"), self.line(curve[::-1], "attacked")
        return f"{low} {high}" if low and high else ""


def _even_ticks(low: float, high: float, most: int) -> list[float]:
    """Returns at most `most` steps of 1, 2 or 5 times a power of ten; whole if `high` is an int."""
    if high <= low:
        return [low]
    least = max((high - low) / most, 1 if isinstance(high, int) else 0)
    power = 10 ** math.floor(math.log10(least))
    step = next(m * power for m in (1, 2, 5, 10) if m * power >= least)
    places = range(math.ceil(low / step), int(high / step + 1e-9) + 1)
    return [round(place * step, 3 - math.floor(math.log10(step))) for place in places]
