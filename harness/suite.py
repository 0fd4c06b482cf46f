"""What a suite may say, and the methods that its grids stand for."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from harness import plugins
from harness.data import Dataset
from harness.data.dataset import DataPath
from harness.declared import Declared, SuitePath
from harness.errors import InputError, located
from harness.features import Step
from harness.method import Method
from harness.suite_file import SuiteFile, input_error
from harness.threat import AuditLimits, ThreatModel

LARGEST_GRID = 10_000

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Examples(Declared):
    """Which test examples to keep."""

    log: DataPath | None = None  # those in this certification log
    every: int = Field(1, ge=1, le=10**9)  # those whose official index is a multiple of this
    first: int | None = Field(None, ge=1, le=10**9)  # and of those, only so many


class Plugins(Declared):
    plugins: list[SuitePath] = Field([])


class Suite(Plugins):
    name: str = Field(min_length=1)
    description: str = ""
    notes: list[str] = Field([])
    seed: Seed = 0
    seeds: list[Seed] | None = Field(None, min_length=1)
    alpha: float = Field(0.001, gt=0, lt=0.5)
    dataset: Dataset
    examples: Examples = Examples()
    features: list[Step] = Field([])
    threat_model: ThreatModel
    audit: AuditLimits = AuditLimits()
    methods: list[Any] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_way_to_seed(self) -> Self:
        if self.seeds and "seed" in self.model_fields_set:
            raise InputError("both 'seed' and 'seeds' are given. Keep one.", "seeds")
        return self


class Options(Declared):
    """The keys of a method's entry that are not its parameters."""

    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field({})
    audit: AuditLimits = AuditLimits()


@dataclass(frozen=True)
class Entry:
    """One point of a grid."""

    method: Method
    audit: AuditLimits
    position: int  # in the suite's list of methods
    chosen: dict[str, int]  # for each parameter in the grid, the position of its value


def read_suite(file: SuiteFile) -> tuple[Suite, list[Entry]]:
    folder = file.path.parent
    plugins.load_installed()
    # First, because the other keys may name kinds that the plugins define.
    listed = Plugins.model_validate({"plugins": file.content.get("plugins", [])}, context=folder)
    for position, path in enumerate(listed.plugins):
        with located("plugins", position):
            plugins.load_file(path)
    suite = Suite.model_validate(file.content, context=folder)
    entries: list[Entry] = []
    for position, written in enumerate(suite.methods):
        with located("methods", position):
            entries += _expand(written, position, suite.audit, folder)
    return suite, entries


def _expand(written: object, position: int, limits: AuditLimits, folder: Path) -> list[Entry]:
    if not isinstance(written, dict):
        raise InputError(f"a method is written {{kind: {written}}}, with any parameters after it.")
    fixed = {key: value for key, value in written.items() if key not in Options.model_fields}
    try:
        options = Options.model_validate({k: v for k, v in written.items() if k not in fixed})
    except ValidationError as error:
        raise input_error(error) from error
    grid = options.grid
    if both := grid.keys() & fixed.keys():
        raise InputError(f"'{min(both)}' is both set and in the grid. Keep one.", "grid", min(both))
    if (size := math.prod(map(len, grid.values()))) > LARGEST_GRID:
        raise InputError(f"this grid has {size:,} points. Keep to {LARGEST_GRID:,}.", "grid")

    audit = limits.model_copy(update=options.audit.model_dump(exclude_unset=True))
    entries = []
    for indices in itertools.product(*(range(len(values)) for values in grid.values())):
        chosen = dict(zip(grid, indices, strict=True))
        point = {key: grid[key][index] for key, index in chosen.items()}
        try:
            method = Method.model_validate(fixed | point, context=folder)
        except ValidationError as error:
            cause = input_error(error)
            raise InputError(str(cause), *where(chosen, *cause.at)) from error
        entries.append(Entry(method, audit, position, chosen))
    return entries


def where(chosen: dict[str, int], *at: str | int) -> tuple[str | int, ...]:
    """The path in a method's entry of a parameter, which may have come from the grid."""
    if at and at[0] in chosen:
        return ("grid", at[0], chosen[str(at[0])], *at[1:])
    return at
