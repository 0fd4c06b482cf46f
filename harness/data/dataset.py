"""What every data set gives, and the options that all of them take."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo, model_validator
from torch import Tensor

from harness.cache import seed_from
from harness.data.population import Population
from harness.declared import Kind, beside_suite
from harness.errors import InputError, suggest

HOLDOUT_SEED = 0  # fixed, so that every method and seed is tested on the same examples
UNKNOWN = -2  # the label of a test example that has none; no prediction equals it
SPLITS = ("train", "test", "validation", "target", "reserved")

Share = Annotated[float, Field(ge=0, lt=1, strict=True)]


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
    y: Tensor  # classes; or floats, for regression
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

    def divided(self, count: int, purpose: str) -> tuple["Split", "Split"]:
        """So many examples at random, in an order that says nothing of their labels; and the rest.

        The draw is the same for every method and seed.
        """
        order = torch.randperm(
            len(self), generator=torch.Generator().manual_seed(seed_from(purpose))
        )
        return self[order[:count]], self[order[count:].sort().values]


@dataclass(frozen=True)
class Splits:
    title: str
    class_names: list[str]  # none if the data has no labels; it then has no test split either
    train: Split
    test: Split
    group_names: list[str] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)  # of a table's columns
    population: Population | None = None  # what learners get in place of training examples
    generator: Any = None  # of synthetic data: for threat models and reference rows

    validation: Split | None = None  # the official one, for model selection
    target: Split | None = None  # more of the test distribution, for the methods that declare it
    reserved: Split | None = None  # more of the training distribution, for the threat model alone
    shifted: bool = False  # the test set is of another domain than the training set

    @property
    def splits(self) -> dict[str, Split]:
        """Those that there are, the training split first."""
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @property
    def regression(self) -> bool:
        """The label is a number. A model predicts it by its logit for the second of two classes."""
        return self.test.y.is_floating_point()

    @property
    def labelled(self) -> bool:
        return self.regression or not (self.test.y == UNKNOWN).any()

    @property
    def classified(self) -> bool:
        """It has examples of known classes."""
        known = self.labelled and not self.regression
        return bool(self.class_names) and known and not self.population

    def with_splits(self, splits: Mapping[str, Split]) -> "Splits":
        changes: dict[str, Any] = dict(splits)
        return replace(self, **changes)

    def reserving(self, share: float) -> "Splits":
        """With a share of the training examples kept from every method, step and selection."""
        if self.reserved is not None:
            return self
        if not 0 < (count := round(share * len(self.train))) < len(self.train):
            raise InputError(f"{len(self.train)} training examples are too few to reserve some.")
        reserved, train = self.train.divided(count, "reserved")
        return replace(self, train=train, reserved=reserved)

    def group_sizes(self) -> Tensor:
        """In the training data, by group. A population's groups are equally large."""
        if self.population or self.train.group is None:
            return torch.ones(len(self.group_names), dtype=torch.long)
        return torch.bincount(self.train.group, minlength=len(self.group_names))


class Dataset(Kind, family="data set"):
    test_only: ClassVar[bool] = False
    shuffled: ClassVar[bool] = False  # as published; a user's rows may be sorted by label
    keys_beside = ("grid",)

    classes: list[int | str] | None = Field(None, min_length=2)
    holdout: PositiveInt | None = None
    subsample: PositiveInt | None = None  # at most so many examples of each split
    target_share: Share = 0.0  # of the test split, set aside as target data
    shifted: bool = False  # says that the test split is of a new domain
    outside_data: bool = False  # the inputs are features from a network trained on other data

    @abstractmethod
    def read(self) -> Splits:
        """The whole data set, in its official order."""

    def variants(self) -> list[Self]:
        """The data sets that this entry stands for."""
        return [self]

    def sampled(self, split: Split) -> Split:
        if self.subsample is None or len(split) <= self.subsample:
            return split
        return split.divided(len(split) - self.subsample, "subsample")[1]

    def decoded(self, test: Split) -> Split:
        """The chosen test examples, with their inputs if `read` left those out."""
        return test

    def load(self) -> Splits:
        data = self.read()
        data = replace(data, shifted=data.shifted or self.shifted)
        if not data.class_names:
            if self.classes or self.holdout:
                raise InputError("without labels there are no 'classes' and no 'holdout'.")
            return data
        if self.classes is not None:
            if data.reserved is not None:
                raise InputError("a trained model's classes cannot be changed.", "classes")
            data = _keep_classes(data, self.classes)
        if self.holdout is not None:
            data = _hold_out(data, self.holdout, self.shuffled)
        data = data.with_splits({name: self.sampled(split) for name, split in data.splits.items()})
        if count := round(self.target_share * len(data.test)):
            target, test = data.test.divided(count, "target")
            data = replace(data, target=self.decoded(target), test=test)
        if data.train.group is not None and data.test.group is not None and len(data.train):
            new = not torch.isin(data.test.group, data.train.group).any()
            data = replace(data, shifted=data.shifted or new)
        if not (len(data.test) and (len(data.train) or data.population or self.test_only)):
            raise InputError("no training or no test examples are left. Choose other classes.")
        if len(data.class_names) < 2:
            raise InputError("the data has one class only. Classification needs two or more.")
        return data


class Generated(Dataset):
    """Synthetic data. Each of a suite's seeds draws its own, unless `seed` fixes one draw."""

    seed: int | None = Field(None, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _as_generated(self) -> Self:
        if self.classes:
            raise InputError("a generator's classes cannot be changed. Remove it.", "classes")
        return self

    def for_seed(self, seed: int) -> Self:
        return self.model_copy(update={"seed": seed}) if self.seed is None else self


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
    data = data.with_splits({name: subset(split) for name, split in data.splits.items()})
    return _without_emptied_groups(replace(data, title=title, class_names=names))


def _without_emptied_groups(data: Splits) -> Splits:
    groups = {name: split.group for name, split in data.splits.items() if split.group is not None}
    if not groups:
        return data
    left = torch.cat(list(groups.values())).unique()
    splits = {
        n: replace(data.splits[n], group=torch.searchsorted(left, g)) for n, g in groups.items()
    }
    return replace(
        data.with_splits(splits), group_names=[data.group_names[g] for g in left.tolist()]
    )


def _hold_out(data: Splits, count: int, shuffled: bool) -> Splits:
    if count >= len(data.train):
        raise InputError(
            f"there are {len(data.train):,} training examples. Hold out fewer than that.", "holdout"
        )
    title = f"{data.title}, tested on held-out training examples"
    places = torch.arange(len(data.train))
    if not shuffled:
        places = torch.randperm(len(places), generator=torch.Generator().manual_seed(HOLDOUT_SEED))
    held = places >= len(places) - count
    return replace(data, title=title, train=data.train[~held], test=data.train[held], shifted=False)
