"""Random search: the settings that a method's `search` draws."""

import math
import random
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from harness.contracts.kinds import Declared
from harness.errors import InputError
from harness.utils.cache import seed_from

MAX_TRIALS = 1000


class Distribution(Declared):
    """How a search draws one parameter. Give exactly one of these keys."""

    uniform: tuple[float, float] | None = None
    """Draws uniformly from [low, high], rounded to three significant digits."""
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None
    """Draws from [low, high] uniformly on a log scale, rounded to three significant digits."""
    int_uniform: tuple[int, int] | None = None
    """Draws an integer uniformly from [low, high], both ends included."""
    choice: Annotated[list[Any], Field(min_length=1)] | None = None
    """Draws one of these values, each equally likely."""

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if len([value for _, value in self if value is not None]) != 1:
            raise InputError(f"give exactly one of {', '.join(type(self).model_fields)}.")
        if (ends := self.uniform or self.log_uniform or self.int_uniform) and ends[0] > ends[1]:
            raise InputError("a range is written [low, high]. Swap its ends.")
        return self

    def draw(self, stream: random.Random) -> Any:
        if self.int_uniform:
            return stream.randint(*self.int_uniform)
        if ends := self.uniform or self.log_uniform:
            if self.uniform:
                value = stream.uniform(*ends)
            else:
                value = math.exp(stream.uniform(*map(math.log, ends)))
            return min(max(float(f"{value:.3g}"), ends[0]), ends[1])  # short enough to retype
        return stream.choice(self.choice or [])


class Search(Declared):
    """The number of `trials`, and a distribution per parameter. Dotted names reach nested ones."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Distribution] = Field(init=False)

    trials: int = Field(20, ge=1, le=MAX_TRIALS)
    """How many settings are drawn and compared, for each seed."""

    @model_validator(mode="after")
    def _has_a_parameter(self) -> Self:
        if not self.space:
            raise InputError("name a parameter to search, as in lr: {log_uniform: [1e-4, 1e-2]}.")
        return self

    @property
    def space(self) -> dict[str, Distribution]:
        return dict(sorted(self.__pydantic_extra__.items()))

    def draws(self, seed: int) -> list[dict[str, Any]]:
        """One draw per trial. Each value has its own seed, so adding more changes no others."""
        return [
            {
                name: distribution.draw(random.Random(seed_from("search", seed, trial, name)))
                for name, distribution in self.space.items()
            }
            for trial in range(self.trials)
        ]


def with_draw(keys: dict[str, Any], draw: dict[str, Any]) -> dict[str, Any]:
    def put(node: object, name: str, steps: list[str]) -> dict[str, Any]:
        step, *rest = steps
        if not isinstance(node, dict):
            raise InputError(f"to search '{name}', set what holds its '{step}'.", "search", name)
        if step in node and not rest:
            raise InputError(f"'{name}' is both set and searched. Keep one.", "search", name)
        return node | {step: put(node.get(step), name, rest) if rest else draw[name]}

    for name in draw:
        keys = put(keys, name, name.split("."))
    return keys
