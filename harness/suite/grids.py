"""Expands a suite entry that has a `grid` into its points."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from harness.contracts.kinds import Declared, Kind
from harness.errors import InputError
from harness.suite.file import input_error

MAX_GRID_POINTS = 10_000

K = TypeVar("K", bound=Kind)


class Gridded(Declared):
    """The keys of an entry that are not its parameters."""

    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field({})
    """A list of values for each of some parameters; every combination is run."""


G = TypeVar("G", bound=Gridded)


@dataclass(frozen=True)
class GridPoint:
    keys: dict[str, Any]  # the entry as it would be written without a grid
    chosen: dict[str, int]  # for each parameter in the grid, the position of its value
    folders: list[Path]

    def build(self, family: type[K], keys: dict[str, Any] | None = None) -> K:
        try:
            return family.model_validate(keys or self.keys, context=self.folders)
        except ValidationError as error:
            cause = input_error(error)
            raise InputError(str(cause), *self.where(*cause.at)) from error

    def where(self, *at: str | int) -> tuple[str | int, ...]:
        """The path in the entry of a parameter, which may have come from the grid."""
        if at and at[0] in self.chosen:
            return ("grid", at[0], self.chosen[str(at[0])], *at[1:])
        return at


@dataclass(frozen=True)
class Grid:
    """A grid whose points are made on demand, so that its size can be checked first."""

    fixed: dict[str, Any]
    values: dict[str, list[Any]]
    folders: list[Path]

    def __len__(self) -> int:
        return math.prod(map(len, self.values.values()))

    def __iter__(self) -> Iterator[GridPoint]:
        for indices in itertools.product(*(range(len(each)) for each in self.values.values())):
            chosen = dict(zip(self.values, indices, strict=True))
            values = {key: self.values[key][index] for key, index in chosen.items()}
            yield GridPoint(self.fixed | values, chosen, self.folders)


def expand(
    written: object, family: type[Kind], schema: type[G], folders: list[Path]
) -> tuple[G, Grid]:
    if not isinstance(written, dict):
        raise InputError(
            f"a {family.family} is written {{kind: {written}}}, with any parameters after it."
        )
    fixed = {key: value for key, value in written.items() if key not in schema.model_fields}
    try:
        options = schema.model_validate({k: v for k, v in written.items() if k not in fixed})
    except ValidationError as error:
        raise input_error(error) from error
    grid = options.grid
    if both := grid.keys() & fixed.keys():
        raise InputError(f"'{min(both)}' is both set and in the grid. Keep one.", "grid", min(both))
    if (size := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
        raise InputError(f"this grid has {size:,} points. Keep to {MAX_GRID_POINTS:,}.", "grid")
    return options, Grid(fixed, grid, folders)
