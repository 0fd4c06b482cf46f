"""Examples, and the splits of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from textwrap import shorten
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from harness.contracts.cells import Cells
from harness.contracts.population import Population
from harness.errors import InputError
from harness.utils.cache import digest, seed_from
from harness.utils.mapped import map_rows, take_rows
from harness.utils.row_hashes import hash_rows

UNKNOWN = -2  # the label of a test example that has none; no prediction equals it
NEEDS_GROUPS = (
    "Bring them as group_train and group_test in an `arrays` file, or name a table's 'group'."
)
SPLITS = ("train", "test", "validation", "target", "reserved")


def as_float(x: Tensor) -> Tensor:
    """Converts uint8 images to floats in [0, 1]. They are stored as bytes to save memory."""
    return map_rows(lambda rows: rows / 255, x) if x.dtype == torch.uint8 else x


@dataclass(frozen=True)
class Split:
    x: Tensor  # floats; images as uint8 of shape (n, channels, height, width); or UTF-8 as int8
    y: Tensor  # classes; or floats, for regression
    index: Tensor  # each example's position in the official split
    group: Tensor | None = None
    # If x was computed, and so may differ between machines: a hash of each example as stored.
    hashes: Tensor | None = None
    unit: Tensor | None = None  # equal for examples that are not independent, such as a patient's
    beside: Tensor | None = None  # a table's other inputs, if x is its text

    @classmethod
    def of(
        cls, x: Tensor, y: Tensor, group: Tensor | None = None, hashes: Tensor | None = None
    ) -> Self:
        x = x if x.is_contiguous() else map_rows(Tensor.contiguous, x)
        return cls(x, y.long(), torch.arange(len(y)), group, hashes)

    @classmethod
    def without_labels(cls, x: Tensor, hashes: Tensor | None = None) -> Self:
        return cls.of(x, torch.full((len(x),), UNKNOWN), hashes=hashes)

    def __len__(self) -> int:
        return len(self.y)

    def labels(self) -> dict[int, int]:
        """Maps each example's official index to its label."""
        return dict(zip(self.index.tolist(), self.y.tolist(), strict=True))

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        optional = self.group, self.hashes, self.unit, self.beside
        x = take_rows(self.x, rows) if isinstance(rows, Tensor) else self.x[rows]
        chosen = (None if each is None else each[rows] for each in optional)
        return Split(x, self.y[rows], self.index[rows], *chosen)

    @cached_property
    def stored(self) -> Tensor:
        """A hash of each example as it is stored."""
        return hash_rows(self.x) if self.hashes is None else self.hashes

    def with_computed(self, x: Tensor) -> "Split":
        """The same examples, with inputs that were computed from these."""
        return replace(self, x=x, hashes=self.stored, beside=None)

    def divide(self, count: int, purpose: str) -> tuple["Split", "Split"]:
        """Splits into `count` shuffled examples and the rest, alike for every method and seed.

        A unit is never cut, so with units the count is met only on average.
        """
        order = _shuffled(len(self), purpose)
        chosen = by_unit(order.argsort() < count, self.unit)
        if 0 < count < len(self) and (chosen.all() or not chosen.any()):
            raise InputError(
                f"the rows form too few units to set aside the {purpose} examples.", "together"
            )
        return self[order[chosen[order]]], self[(~chosen).nonzero()[:, 0]]

    def independent(self, per_group: bool = False) -> Tensor:
        """The rows of one random example from each unit, or from each unit in each group."""
        if self.unit is None:
            return torch.arange(len(self))
        order = _shuffled(len(self), "independent")
        keys = [self.unit, *([self.group] if per_group and self.group is not None else [])]
        first = np.unique(torch.stack(keys, 1)[order].numpy(), return_index=True, axis=0)[1]
        return order[first].sort().values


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
    identity: tuple[Any, ...] = ()  # beside examples: the settings of computed inputs, and files

    validation: Split | None = None  # the official one, for model selection
    target: Split | None = None  # more of the test distribution, for the methods that declare it
    reserved: Split | None = None  # more of the training distribution, for the threat model alone
    shifted: bool = False  # the test set is of another domain than the training set
    reordered: bool = False  # the test examples are known not to be in their official order
    # If a table was standardised: the mean and the deviation of each input, as two rows.
    scaling: Tensor | None = None
    # Where in the user's files each example is, such as its line: by split, and then by index.
    origins: Mapping[str, Any] = field(default_factory=dict)
    # Of a benchmark that is not judged by accuracy: "macro_f1", or "worst_group" with its groups.
    official_metric: tuple[str, ...] = ()
    train_texts: list[str] = field(default_factory=list)  # how each begins, once it is features
    # The test examples were drawn from the training file, so a fitted model may have seen them.
    maybe_seen: bool = False
    framing: Any = None  # a Framing, if a folder's images were resized
    cells: Cells | None = None  # of a table, for a fitted estimator
    unseen: bool = False  # declared: no fitted model has seen even the training examples
    label_name: str = ""  # of a table
    spellings: Mapping[str, str] = field(default_factory=dict)  # of its columns, in the file
    notes: tuple[str, ...] = ()  # for the board, on what was left out
    unlabelled: "Splits | None" = None  # new inputs, as its `test`; see `facing_unlabelled`
    # For each split that was made from another than its usual one: that one's name.
    drawn_from: Mapping[str, str] = field(default_factory=dict)
    spread: Tensor | None = None  # what each input was divided by, for the threat model alone

    @classmethod
    def of_inputs(cls, title: str, inputs: Split, group_names: list[str] | None = None) -> Self:
        """For a data set's `unlabelled`."""
        return cls(title, [], inputs[:0], inputs, group_names or [])

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that exist, by name, with the training split first."""
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @property
    def regression(self) -> bool:
        """Whether labels are numbers, which a model predicts by its second class's logit."""
        return self.test.y.is_floating_point()

    @property
    def labelled(self) -> bool:
        return self.regression or not (self.test.y == UNKNOWN).any()

    @property
    def classified(self) -> bool:
        """Whether it has examples with known classes."""
        known = self.labelled and not self.regression
        return bool(self.class_names) and known and not self.population

    def lone_classes(self) -> list[str]:
        """A sentence on the classes that only the training set has, and one on the test set's."""
        if not (self.classified and len(self.train) and len(self.test)):
            return []
        train, test = (set(split.y.unique().tolist()) for split in (self.train, self.test))
        return [
            f"{self.title} has {which} examples, and no {other} examples, of: "
            + shorten(", ".join(self.class_names[c] for c in sorted(lone)), 200, placeholder=" …")
            + "."
            for which, other, lone in (
                ("training", "test", train - test),
                ("test", "training", test - train),
            )
            if lone
        ]

    def digest(self) -> str:
        """A hash of the source data and the settings, which is the same on every machine."""
        columns = [
            column
            for s in self.splits.values()
            for column in (s.x if s.hashes is None else s.hashes, s.y, s.index, s.group)
        ]
        names = self.group_names, self.input_names, list(self.splits)
        shapes = [s.x.shape for s in self.splits.values() if s.hashes is not None]
        stated = len(self.class_names), self.shifted, *names
        units = [s.unit for s in self.splits.values() if s.unit is not None]
        spread = [] if self.spread is None else [self.spread]
        return digest(*stated, *columns, *shapes, *units, *spread, *self.identity)

    def with_splits(self, splits: Mapping[str, Split]) -> "Splits":
        changes: dict[str, Any] = dict(splits)
        return replace(self, **changes)

    def reserve(self, share: float, per_group: bool = False) -> "Splits":
        """Moves a share of the training examples to `reserved`, which only the threat sees.

        A certificate counts them, so they are `independent`.
        """
        if self.reserved is not None:
            return self
        if not 0 < (count := round(share * len(self.train))) < len(self.train):
            raise InputError(f"{len(self.train)} training examples are too few to reserve some.")
        reserved, train = self.train.divide(count, "reserved")
        return replace(self, train=train, reserved=reserved[reserved.independent(per_group)])

    def facing_unlabelled(self) -> "Splits":
        """Makes the unlabelled inputs the test set, and reserves the labelled test examples."""
        new = self.unlabelled
        assert new
        names, group = list(dict.fromkeys([*self.group_names, *new.group_names])), new.test.group
        places = torch.tensor([names.index(name) for name in new.group_names], dtype=torch.long)
        return replace(
            self,
            title=f"{self.title} → {new.title}",
            test=replace(new.test, group=None if group is None else places[group]),
            reserved=self.test[self.test.independent()],
            group_names=names,
            origins={},
            shifted=True,
            unlabelled=None,
            drawn_from={"reserved": "test", "test": "unlabelled"},
        )

    def in_spreads(self) -> "Splits":
        """Divides each of a table's columns of numbers by its standard deviation."""
        if not self.input_names or self.test.beside is not None:
            raise InputError("'spread' is for a table of numbers and categories.", "units")
        if self.scaling is not None:
            return self
        # NumPy adds in one order on any processor.
        known = np.ma.masked_invalid((self.train or self.test).x.numpy())
        spread = torch.tensor(known.std(0).filled(0), dtype=self.test.x.dtype)
        spread[(spread == 0) | torch.tensor(["=" in name for name in self.input_names])] = 1
        splits = {
            name: split.with_computed(split.x / spread) for name, split in self.splits.items()
        }
        scaling = torch.stack([0 * spread, spread])
        return replace(self.with_splits(splits), scaling=scaling, spread=spread)

    def with_independent_test(self, per_group: bool = False) -> "Splits":
        if self.test.unit is None:
            return self
        return replace(self, test=self.test[self.test.independent(per_group)])

    def untested_groups(self) -> list[str]:
        """The groups that only the training set has, if the test set is of a new domain."""
        if not self.shifted or self.train.group is None or self.test.group is None:
            return []
        lone = set(self.train.group.unique().tolist()) - set(self.test.group.unique().tolist())
        return [self.group_names[g] for g in sorted(lone)]

    def without_emptied_groups(self) -> "Splits":
        groups = {name: s.group for name, s in self.splits.items() if s.group is not None}
        if not groups:
            return self
        left = torch.cat(list(groups.values())).unique()
        splits = {
            n: replace(self.splits[n], group=torch.searchsorted(left, g)) for n, g in groups.items()
        }
        names = [self.group_names[g] for g in left.tolist()]
        return replace(self.with_splits(splits), group_names=names)

    def require_groups(self, reason: str) -> None:
        if not self.group_names:
            raise InputError(f"{reason}, and {self.title} has none. {NEEDS_GROUPS}")

    def group_sizes(self) -> Tensor:
        """The number of training examples per group. A population's groups count equally."""
        if self.population or self.train.group is None:
            return torch.ones(len(self.group_names), dtype=torch.long)
        return torch.bincount(self.train.group, minlength=len(self.group_names))


def _shuffled(count: int, purpose: str) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed_from(purpose)))


def by_unit(marks: Tensor, unit: Tensor | None) -> Tensor:
    """Gives all rows of a unit the mark of its first row."""
    if unit is None:
        return marks
    _, first, own = np.unique(unit.numpy(), return_index=True, return_inverse=True)
    return marks[first[own]]


def hold_out(
    strata: Tensor, share: float, seed: int, unit: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Splits the rows into kept and held out, with a share of every stratum on each side."""
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(strata), generator=generator, device="cpu").to(strata.device)
    held = torch.zeros_like(strata, dtype=torch.bool)
    for stratum in strata.unique():
        rows = order[strata[order] == stratum]
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if not (held := by_unit(held, unit)).any() or held.all():
        raise ValueError("there are too few examples to hold any out")
    return (~held).nonzero()[:, 0], held.nonzero()[:, 0]
