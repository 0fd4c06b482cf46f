"""Feature steps: functions of the inputs alone. No label ever reaches one."""

import inspect
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from harness.contracts.kinds import Kind, is_built_in
from harness.errors import InputError, located
from harness.utils.cache import cached, digest, digest_files
from harness.utils.mapped import map_rows, row_blocks


class Step(Kind, family="feature step"):
    uses: ClassVar[frozenset[str]] = frozenset()
    reads_text: ClassVar[bool] = False
    fills_gaps: ClassVar[bool] = False  # it takes NaN
    keeps_inputs: ClassVar[bool] = False  # each stays in its place, in its own units

    @property
    def learns(self) -> bool:
        """Whether one example's features may depend on the other training examples."""
        return True

    @abstractmethod
    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """Fit the step on `train` alone, and transform both splits."""

    def identity(self) -> str:
        """Hash everything that determines the output, except the input."""
        return digest(self.config(), digest_files([Path(inspect.getfile(type(self)))]))

    def describe(self) -> str:
        return " ".join([self.kind, *map(str, self.params().values())])


def extract(
    steps: Sequence[tuple[Step, str]], train: Tensor, test: Tensor, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Apply each (step, identity) in turn, or take its output from the cache."""
    for position, (step, identity) in enumerate(steps):
        with located("features", position):
            compute = partial(applied, step, train, test, device)
            output = cached("features", digest(identity, train, test), compute)
        train, test = output["train"], output["test"]
    return train, test


def applied(step: Step, train: Tensor, test: Tensor, device: torch.device) -> dict[str, Tensor]:
    if not is_built_in(step):  # it might change its inputs in place, and mapped ones are read-only
        train, test = map_rows(torch.clone, train), map_rows(torch.clone, test)
    train, test = step.apply(train, test, device)
    if not all(rows.isfinite().all() for x in (train, test) for rows in row_blocks(x)):
        raise InputError(f"{step.kind} gave NaN or infinite features. Check its input's scale.")
    return {"train": train, "test": test}


def count_fixed(steps: Sequence[Step]) -> int:
    """The number of steps before the first that learns from the training inputs."""
    return next((position for position, step in enumerate(steps) if step.learns), len(steps))
