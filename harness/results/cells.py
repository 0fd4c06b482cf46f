"""A number in a table, with its unit and its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

Unit = Literal["share", "budget", "ratio", "number"]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Cell:
    value: float | None
    # A count is whole. A share that is quoted from a paper has only the digits printed there.
    unit: Unit | Literal["count", "quoted"] = "share"
    interval: Interval | None = None  # over test examples; of several seeds, the mean of their ends
    spread: float | None = None  # over seeds, if there are several
    note: str = ""

    @classmethod
    def over(
        cls,
        seeds: Sequence[tuple[float | None, Interval | None]],
        unit: Unit = "share",
        note: str = "",
    ) -> "Cell":
        """The mean over seeds with their standard deviation, if every seed has a value."""
        values = [value for value, _ in seeds if value is not None]
        if not values or len(values) < len(seeds):
            return cls(None, unit, note=note)
        lows, highs = ([ends[side] for _, ends in seeds if ends] for side in (0, 1))
        interval = (fmean(lows), fmean(highs)) if lows else None
        return cls(fmean(values), unit, interval, stdev(values) if len(values) > 1 else None, note)

    def in_unit(self, number: float) -> float:
        """Shares are shown in percent."""
        return 100 * number if self.unit in ("share", "quoted") else number

    def show(self, number: float) -> str:
        number = self.in_unit(number)
        if self.unit in ("share", "quoted"):
            return f"{number:z.1f}" if self.unit == "share" else f"{number:g}"
        if self.unit == "number" and abs(number) < 1000:
            return f"{number:.3g}"
        fraction = self.unit == "ratio" or (self.unit == "budget" and number % 1)
        return f"{number:,.2f}" if fraction else f"{number:,.0f}"

    def __str__(self) -> str:
        return "–" if self.value is None else self.show(self.value)
