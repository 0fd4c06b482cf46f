"""Feature steps: functions of the inputs. Training labels reach only one that `reads_labels`."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Self

import torch
from torch import Tensor

from harness.contracts.kinds import Kind, code_of, is_built_in, paths_in
from harness.contracts.splits import Splits
from harness.errors import InputError, located
from harness.results.publishing import without_folders
from harness.utils.cache import cached, digest
from harness.utils.hardware import use
from harness.utils.mapped import join_rows, map_rows, row_blocks


class Step(Kind, family="feature step"):
    uses: ClassVar[frozenset[str]] = frozenset()
    reads_text: ClassVar[bool] = False
    reads_labels: ClassVar[bool] = False  # those of the training split, which `taught` gives it
    fills_gaps: ClassVar[bool] = False  # it takes NaN
    keeps_inputs: ClassVar[bool] = False  # each stays in its place, in its own units
    exact: ClassVar[bool] = False  # it gives the same bits on every machine

    @property
    def learns(self) -> bool:
        """Whether one example's features may depend on the other training examples."""
        return True

    def taught(self, data: Splits) -> Self:
        """A copy that knows the training labels."""
        raise NotImplementedError

    @abstractmethod
    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """Fit the step on `train` alone, and transform both splits."""

    def apply_on(
        self, train: Tensor, test: Tensor, devices: Sequence[torch.device]
    ) -> tuple[Tensor, Tensor]:
        """The same, for a step that can share its work among several devices."""
        return self.apply(train, test, devices[0])

    def identity(self) -> str:
        """Hash everything that determines the output, except the input."""
        return digest(self.config(), code_of(self))

    def describe(self) -> str:
        return " ".join([self.kind, *map(str, without_folders(self.params()).values())])


def with_features(
    data: Splits, steps: Sequence[tuple[Step, str]], devices: Sequence[torch.device]
) -> Splits:
    """The data with the output of these steps in place of its inputs."""
    steps = [
        (step.taught(data), digest(identity, data.train.y, len(data.class_names)))
        if step.reads_labels
        else (step, identity)
        for step, identity in steps
    ]
    train, *others = (split.x for split in data.splits.values())
    rest = join_rows(others)
    if data.train.beside is not None and steps:  # the first step reads the text alone
        train, rest = extract(steps[:1], train, rest, devices)
        beside = torch.cat([split.beside for split in data.splits.values()])  # type: ignore[misc]
        x = torch.cat([torch.cat([train, rest]), beside.to(train.dtype)], 1)
        train, rest, steps = x[: len(train)], x[len(train) :], steps[1:]
    train, rest = extract(steps, train, rest, devices)
    inputs = zip(data.splits.items(), [train, *rest.split(list(map(len, others)))], strict=True)
    return data.with_splits({name: split.with_computed(x) for (name, split), x in inputs})


def extract(
    steps: Sequence[tuple[Step, str]], train: Tensor, test: Tensor, devices: Sequence[torch.device]
) -> tuple[Tensor, Tensor]:
    """Apply each (step, identity) in turn, or take its output from the cache."""
    use(devices[0])
    for position, (step, identity) in enumerate(steps):
        with located("features", position):
            compute = partial(applied, step, train, test, devices)
            output = cached("features", digest(identity, train, test), compute, paths_in(step))
        train, test = output["train"], output["test"]
    torch.cuda.empty_cache()  # workers are about to need that memory
    return train, test


def applied(
    step: Step, train: Tensor, test: Tensor, devices: Sequence[torch.device]
) -> dict[str, Tensor]:
    if not is_built_in(step):  # it might change its inputs in place, and mapped ones are read-only
        train, test = map_rows(torch.clone, train), map_rows(torch.clone, test)
    train, test = step.apply_on(train, test, devices)
    if not all(rows.isfinite().all() for x in (train, test) for rows in row_blocks(x)):
        raise InputError(f"{step.kind} gave NaN or infinite features. Check its input's scale.")
    return {"train": train, "test": test}


def count_fixed(steps: Sequence[Step]) -> int:
    """The number of steps before the first that learns from the training inputs."""
    return next((position for position, step in enumerate(steps) if step.learns), len(steps))
