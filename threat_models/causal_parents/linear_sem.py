"""A linear structural equation model with Gaussian noise, whose environments shift variables."""

from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator

from harness import Generated, InputError, Split, Splits, suggest


class LinearSem(Generated, kind="linear_sem"):
    """Each variable is a weighted sum of its parents, Gaussian noise and an environment's shift."""

    parents: dict[str, dict[str, float]] = Field(min_length=2)
    """For each variable, its parents with their weights, as in {x: {}, y: {x: 2}}."""
    shifts: list[dict[str, float]] = Field(min_length=1)
    """For each environment, the amounts that are added to some variables, by name."""
    noise: dict[str, PositiveFloat] = Field({})
    """The standard deviation of each variable's noise, by name, where it is not 1."""
    n: int = Field(500, ge=2, le=10**6)
    """The number of examples in each environment."""

    @model_validator(mode="after")
    def _is_a_graph(self) -> Self:
        named = {"parents": self.parents.values(), "shifts": self.shifts, "noise": [self.noise]}
        for key, mappings in named.items():
            for name in set().union(*mappings) - self.parents.keys():
                raise InputError(
                    f"there is no variable '{name}'. {suggest(name, self.parents)}", key
                )
        try:
            TopologicalSorter(self.parents).prepare()
        except CycleError as error:
            cycle = " → ".join(error.args[1])
            raise InputError(f"the parents form a cycle: {cycle}.", "parents") from error
        return self

    def true_parents(self, name: str) -> set[str]:
        return {parent for parent, weight in self.parents[name].items() if weight}

    def intervened_on(self, name: str) -> bool:
        return len({shift.get(name, 0) for shift in self.shifts}) > 1

    def draw(self, *purpose: object) -> Split:
        stream = self._stream(*purpose)
        group = np.repeat(np.arange(len(self.shifts)), self.n)
        values = {}
        for name in sorted(self.parents):
            shift = np.array([shift.get(name, 0) for shift in self.shifts])[group]
            values[name] = shift + self.noise.get(name, 1) * stream.standard_normal(len(group))
        for name in TopologicalSorter(self.parents).static_order():
            values[name] += sum(weight * values[p] for p, weight in self.parents[name].items())
        x = torch.from_numpy(np.stack(list(values.values()), 1))
        return Split.of(x, torch.zeros(len(x)), torch.from_numpy(group))

    def read(self) -> Splits:
        train, groups = self.draw(), list(map(str, range(len(self.shifts))))
        names = sorted(self.parents)
        return Splits("Linear SEM", [], train, train[:0], groups, names, generator=self)
