"""What every data set gives, and the options that all of them take."""

import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

import torch
from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo
from torch import Tensor

from harness.declared import Kind, beside_suite
from harness.errors import InputError, suggest


def data_dir() -> Path | None:
    """The user's own copies of data sets: searched first, and never written to."""
    chosen = os.environ.get("HARNESS_DATA_DIR")
    return Path(chosen).expanduser() if chosen else None


def in_data_dir(path: Path) -> Path:
    return (data_dir() or Path()) / path


def _find(path: Path, info: ValidationInfo) -> Path:
    beside, shared = beside_suite(path, info), in_data_dir(path)
    return shared if data_dir() and shared.exists() and not beside.exists() else beside


# Beside the suite or else in HARNESS_DATA_DIR, so that a bundled suite can name a large file.
DataPath = Annotated[Path, AfterValidator(_find)]


def as_float(x: Tensor) -> Tensor:
    """Images are held as bytes, a quarter of the size, until something computes with them."""
    return x / 255 if x.dtype == torch.uint8 else x


@dataclass(frozen=True)
class Split:
    x: Tensor  # floats, or images as uint8 of shape (n, channels, height, width)
    y: Tensor
    index: Tensor  # each example's position in the official split
    group: Tensor | None = None

    @classmethod
    def of(cls, x: Tensor, y: Tensor, group: Tensor | None = None) -> Self:
        return cls(x.contiguous(), y.long(), torch.arange(len(y)), group)

    def __len__(self) -> int:
        return len(self.y)

    def labels(self) -> dict[int, int]:
        """By official index."""
        return dict(zip(self.index.tolist(), self.y.tolist(), strict=True))

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        group = None if self.group is None else self.group[rows]
        return Split(self.x[rows], self.y[rows], self.index[rows], group)


@dataclass(frozen=True)
class Splits:
    title: str
    class_names: list[str]
    train: Split
    test: Split


class Dataset(Kind, family="data set"):
    test_only: ClassVar[bool] = False

    classes: list[int | str] | None = Field(None, min_length=2)
    holdout: PositiveInt | None = None
    outside_data: bool = False  # the inputs are features from a network trained on other data

    @abstractmethod
    def read(self) -> Splits:
        """The whole data set, in its official order."""

    def decoded(self, test: Split) -> Split:
        """The chosen test examples, with their inputs if `read` left those out."""
        return test

    def load(self) -> Splits:
        data = self.read()
        if self.classes is not None:
            data = _keep_classes(data, self.classes)
        if self.holdout is not None:
            data = _hold_out(data, self.holdout)
        if not (len(data.test) and (len(data.train) or self.test_only)):
            raise InputError("no training or no test examples are left. Choose other classes.")
        if len(data.class_names) < 2:
            raise InputError("the data has one class only. Classification needs two or more.")
        return data


def _keep_classes(data: Splits, wanted: list[int | str]) -> Splits:
    names = data.class_names
    kept: list[int] = []
    for position, name in enumerate(wanted):
        # A name comes before an index, so that -1 finds the class called "-1".
        number = names.index(str(name)) if str(name) in names else name
        if not isinstance(number, int) or not 0 <= number < len(names):
            raise InputError(f"no class '{name}'. {suggest(name, names)}", "classes", position)
        if number in kept:
            raise InputError(f"class '{name}' is listed twice. Remove one.", "classes", position)
        kept.append(number)
    renumbered = torch.full((len(names),), -1)
    renumbered[kept] = torch.arange(len(kept))

    def subset(split: Split) -> Split:
        y = renumbered[split.y]
        return replace(split, y=y)[y >= 0]

    names = [names[number] for number in kept]
    title = f"{data.title}, classes {', '.join(names)}"
    return Splits(title, names, subset(data.train), subset(data.test))


def _hold_out(data: Splits, count: int) -> Splits:
    if count >= len(data.train):
        raise InputError(
            f"there are {len(data.train):,} training examples. Hold out fewer than that.", "holdout"
        )
    title = f"{data.title}, tested on held-out training examples"
    return Splits(title, data.class_names, data.train[:-count], data.train[-count:])
