"""Where data sets are found, and the options that all of them take."""

import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from harness.contracts.kinds import Kind, beside_suite
from harness.contracts.splits import Split, Splits, by_unit
from harness.data.contamination import check_apart, check_classes, repeated_rows
from harness.data.frames import Frames
from harness.data.framing import FIXED, Framing
from harness.errors import InputError, suggest
from harness.utils.cache import seed_from

HOLDOUT_SEED = 0  # fixed, so that every method and seed is tested on the same examples

Share = Annotated[float, Field(ge=0, lt=1, strict=True)]


def data_dir() -> Path | None:
    """Return the user's data folder, which is searched first and never written to."""
    chosen = os.environ.get("HARNESS_DATA_DIR")
    return Path(chosen).expanduser() if chosen else None


def in_data_dir(path: Path) -> Path:
    return (data_dir() or Path()) / path


def _find(path: Path, info: ValidationInfo) -> Path:
    beside, shared = beside_suite(path, info), in_data_dir(path)
    return shared if data_dir() and shared.exists() and not beside.exists() else beside


# Looked up beside the suite, then in HARNESS_DATA_DIR, so a bundled suite can name a large file.
DataPath = Annotated[Path, AfterValidator(_find)]


@dataclass(frozen=True)
class Readers:
    """What a suite's methods need of its data."""

    learn: bool = True  # some of them learn from the training examples
    numbers: bool = True  # some of them read a table as numbers, and not as a frame
    framing: Callable[[], Framing | None] = lambda: None  # that its pretrained networks share
    scored: bool = False  # so contaminated data is refused


class Dataset(Kind, family="data set"):
    test_only: ClassVar[bool] = False
    shuffled: ClassVar[bool] = False  # True if the rows are in random order, not sorted by label
    is_private: ClassVar[bool] = False  # True if it may be the user's own although it names no path
    keys_beside = ("grid",)
    unlisted = ("overlap", "unseen", "unlabelled")

    classes: list[int | str] | None = Field(None, min_length=2)
    """Keeps only these classes, by name or index, and numbers them in this order."""
    holdout: PositiveInt | None = None
    """Holds out so many training examples, and tests on them in place of the test split."""
    validation: PositiveInt | None = None
    """Moves so many random training examples to a validation split, for a search."""
    imbalance: float | None = Field(None, ge=1)
    """Makes the training set long-tailed: class c of K keeps the fraction imbalance^(-c / (K - 1))
    of its examples.
    """
    subsample: PositiveInt | None = None
    """Keeps at most so many random examples of each split; null keeps all."""
    target_share: Share = 0.0
    """The fraction of the test split that is set aside as target data, for methods that adapt."""
    shifted: bool = False
    """Declares that the test split comes from a new domain."""
    outside_data: bool = False
    """Declares that the inputs are features from a network trained on other data."""
    overlap: Literal["refuse", "drop", "keep"] = "refuse"
    """What to do if test examples are training examples too, more often than by nature."""
    unseen: bool = False
    """Declares that no fitted model of the suite has seen any of these examples."""
    _readers: Readers = PrivateAttr(Readers())

    def read_by(self, readers: Readers) -> Self:
        copy = self.model_copy()
        copy._readers = readers
        return copy

    def frames(self) -> Frames | None:
        """A table's rows, as pandas reads them."""
        return None

    @abstractmethod
    def read(self) -> Splits:
        """Read the whole data set, in its official order."""

    def variants(self) -> list[Self]:
        """Return the data sets that this suite entry expands to."""
        return [self]

    def sampled(self, split: Split) -> Split:
        if self.subsample is None or len(split) <= self.subsample:
            return split
        return split.divide(len(split) - self.subsample, "subsample")[1]

    def decoded(self, test: Split) -> Split:
        """Load the inputs of the chosen test examples, if `read` left them out."""
        return test

    def _uncontaminated(self, data: Splits) -> Splits:
        if self.overlap == "drop":
            data = replace(data, test=data.test[~repeated_rows(data.train, data.test)])
            if not len(data.test):
                raise InputError("every test example is a training example too.", "overlap")
        if not self._readers.scored:
            return data
        if self.overlap == "refuse":
            check_apart(data.train, data.test)
        if data.classified and not self.classes:
            check_classes(data, self._readers.learn)
        return data

    def load(self, whole: Splits | None = None) -> Splits:
        """Applies the options to what `read` gives, or else to the `whole` data, decoded."""
        data = whole or self.read()
        framing = data.framing or (FIXED if getattr(self, "size", None) else None)
        data = replace(data, shifted=data.shifted or self.shifted, framing=framing)
        if not data.class_names:
            for key in ("classes", "holdout", "validation", "imbalance"):
                if getattr(self, key):
                    raise InputError(f"'{key}' needs labels, and the data has none.", key)
            return data
        if self.classes is not None:
            if data.regression:
                raise InputError("a continuous label has no classes. Remove them.", "classes")
            if data.reserved is not None:
                raise InputError("a trained model's classes cannot be changed.", "classes")
            data = _keep_classes(data, self.classes)
        if self.holdout is not None:
            data = _hold_out(data, self.holdout, self.shuffled)
        if self.unseen:
            data = replace(data, maybe_seen=False, unseen=True)
        if not isinstance(self, Generated):
            data = self._uncontaminated(data)
        if self.validation is not None:
            data = _with_validation(data, self.validation)
        if self.imbalance is not None:
            data = _long_tailed(data, self.imbalance)
        data = data.with_splits({name: self.sampled(split) for name, split in data.splits.items()})
        if count := round(self.target_share * len(data.test)):
            target, test = data.test.divide(count, "target")
            data = replace(data, target=target if whole else self.decoded(target), test=test)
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
    """Fixes one draw of the data; null draws it afresh for each of the suite's seeds."""

    @model_validator(mode="after")
    def _as_generated(self) -> Self:
        if self.classes:
            raise InputError("a generator's classes cannot be changed. Remove it.", "classes")
        return self

    def for_seed(self, seed: int) -> Self:
        return self.model_copy(update={"seed": seed}) if self.seed is None else self

    def _stream(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_from(self.kind, self.seed or 0, *purpose))


def _keep_classes(data: Splits, wanted: list[int | str]) -> Splits:
    names = data.class_names
    kept: list[int] = []
    for position, name in enumerate(wanted):
        # Names take priority over indices, so that -1 finds the class called "-1".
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
    return replace(data, title=title, class_names=names).without_emptied_groups()


def _hold_out(data: Splits, count: int, shuffled: bool) -> Splits:
    if count >= len(data.train):
        raise InputError(
            f"there are {len(data.train):,} training examples. Hold out fewer than that.", "holdout"
        )
    title = f"{data.title}, tested on held-out training examples"
    places = torch.arange(len(data.train))
    if not shuffled:
        places = torch.randperm(len(places), generator=torch.Generator().manual_seed(HOLDOUT_SEED))
    held = by_unit(places >= len(places) - count, data.train.unit)
    splits = data.with_splits({"train": data.train[~held], "test": data.train[held]})
    origins = dict.fromkeys(("train", "test"), data.origins["train"]) if data.origins else {}
    return replace(
        splits, title=title, origins=origins, shifted=False, reordered=False, maybe_seen=True
    )


def _with_validation(data: Splits, count: int) -> Splits:
    if data.validation:
        raise InputError("the data set has its own validation split. Remove this.", "validation")
    if count >= len(data.train):
        message = f"there are {len(data.train):,} training examples. Set aside fewer than that."
        raise InputError(message, "validation")
    validation, train = data.train.divide(count, "validation")
    return replace(data, train=train, validation=validation)


def _long_tailed(data: Splits, imbalance: float) -> Splits:
    """Class c of K keeps the share imbalance^(-c / (K - 1)) of its examples (Cui et al., 2019)."""
    if data.regression or not len(data.train):
        raise InputError("'imbalance' needs training examples with classes.", "imbalance")
    y, last = data.train.y, max(len(data.class_names) - 1, 1)
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed_from("imbalance")))
    members = order[y[order].argsort(stable=True)].split(y.bincount().tolist())
    shares = (imbalance ** (-c / last) for c in range(len(members)))
    kept = [rows[: max(round(len(rows) * s), 1)] for rows, s in zip(members, shares, strict=True)]
    title = f"{data.title}, long-tailed ({imbalance:g} to 1)"
    return replace(data, title=title, train=data.train[torch.cat(kept).sort().values])
