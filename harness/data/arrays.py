"""Data that a user brings as NumPy .npz files."""

import math
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from harness.contracts.kinds import SuitePath
from harness.contracts.splits import Split, Splits
from harness.data.dataset import DataPath, Dataset, data_dir
from harness.errors import InputError, WriteError, first_line, located, require_file
from harness.utils.mapped import allocate, is_large, map_rows, row_blocks
from harness.utils.names import category, missing_among, plain

MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Array:
    """An array with its file and name, for error messages."""

    path: Path
    name: str
    values: NDArray[Any]

    def error(self, complaint: str) -> InputError:
        return InputError(f"{self.path}: {self.name} {complaint}", "path")


class Archive:
    """An .npz file. Names match whatever their case, as `X_train` is as common as `x_train`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        require_file(path, ".npz", "path")
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not a whole .npz file. Save it with numpy.savez.", "path")
        with np.load(path) as file:
            self.names: list[str] = file.files

    def __contains__(self, name: str) -> bool:
        return name in map(str.lower, self.names)

    def __getitem__(self, name: str) -> Array:
        matches = [found for found in self.names if found.lower() == name]
        if len(matches) != 1:
            raise InputError(
                f"{self.path} must hold one array named '{name}'; it holds "
                f"{', '.join(self.names) or 'none'}. Rename or add it.",
                "path",
            )
        try:
            with np.load(self.path) as file:
                with file.zip.open(f"{matches[0]}.npy") as member:
                    mapped = _mapped(member)
                return Array(self.path, matches[0], file[matches[0]] if mapped is None else mapped)
        except WriteError:
            raise
        except InputError as error:  # it is too large
            raise InputError(f"{self.path}: {name}: {error}", "path") from error
        except (KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self.path}: {name} cannot be read ({first_line(error)}). "
                "Save it again as an array of numbers or text.",
                "path",
            ) from error


def _mapped(member: IO[bytes]) -> NDArray[Any] | None:
    """Unpack an array into a mapped file, if its header says that it is too large for memory."""
    first = npy.read_magic(member) == (1, 0)
    header = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(member)
    shape, by_columns, dtype = header
    if dtype.hasobject or not is_large(size := math.prod(shape) * dtype.itemsize):
        return None
    content = allocate([size], torch.uint8)
    for block in row_blocks(content):
        block.numpy()[:] = np.frombuffer(member.read(len(block)), np.uint8, len(block))
    return content.numpy().view(dtype).reshape(shape, order="F" if by_columns else "C")


class Arrays(Dataset, kind="arrays"):
    """An .npz file with x_train, y_train, x_test, y_test, and perhaps group_train, group_test."""

    test_only = True  # if the file has nothing but test arrays

    path: DataPath
    """The .npz file, beside the suite or in HARNESS_DATA_DIR."""
    n_classes: int | None = Field(None, ge=2, le=MOST_CLASSES)
    """The number of classes, if some have no example; null infers it from the labels."""
    unlabelled: DataPath | None = None
    """An .npz file of new inputs for `unlabeled_target`: its `x`, `x_test` or only array."""

    def read(self) -> Splits:
        data = self._labelled()
        if not self.unlabelled:
            return data
        with located("unlabelled"):
            file = Archive(self.unlabelled)
            name = "x_test" if "x_test" in file else "x"
            array = file[file.names[0].lower() if len(file.names) == 1 else name]
            if not array.values.size:
                raise array.error("is empty.")
            x, like = inputs_of(array), data.test.x
            if x.shape[1:] != like.shape[1:] or x.is_floating_point() != like.is_floating_point():
                raise array.error("must have rows of the same shape and type as x_test.")
        new = Splits.of_inputs(self.unlabelled.name, Split.without_labels(x.to(like.dtype)))
        return replace(data, unlabelled=new)

    def _labelled(self) -> Splits:
        file = Archive(self.path)
        names = ["x", "y", "group"] if "group_train" in file or "group_test" in file else ["x", "y"]
        if all(name.lower().endswith("_test") for name in file.names):
            test = [file[f"{name}_test"] for name in names]
            data = _assemble(self.path.name, test, test, self.n_classes)
            return replace(data, train=data.train[:0])
        train, test = ([file[f"{name}_{split}"] for name in names] for split in ("train", "test"))
        return _assemble(self.path.name, train, test, self.n_classes)


class Dogfish(Dataset, kind="dogfish"):
    """Inception features of ImageNet dogs and fish, from Koh and Liang's two files (2017)."""

    path: SuitePath | None = None
    """The folder with the two .npz files; null is HARNESS_DATA_DIR."""
    outside_data: bool = True
    """Declares that the features come from a network trained on other data, as Inception was."""

    def read(self) -> Splits:
        folder = self.path or data_dir() or Path()
        paths = [folder / f"dogfish_900_300_inception_features_{s}.npz" for s in ("train", "test")]
        for path in paths:
            if not path.is_file():
                raise InputError(
                    f"there is no file {path}. Put Koh and Liang's two feature files in "
                    "HARNESS_DATA_DIR, or set 'path' to their folder.",
                    "path",
                )
        train, test = ([f["inception_features_val"], f["labels"]] for f in map(Archive, paths))
        return _assemble("Dogfish", train, test, n_classes=2)


def _assemble(title: str, train: list[Array], test: list[Array], n_classes: int | None) -> Splits:
    """Check and convert each split's inputs, labels and, if given, groups."""
    for x, *others in (train, test):
        if x.values.ndim == 0 or x.values.size == 0:
            raise x.error("is empty. Give it a row per example.")
        for other in others:
            if other.values.shape not in ((len(x.values),), (len(x.values), 1)):
                raise other.error(
                    f"has shape {other.values.shape}, but {x.name} has {len(x.values)} rows. "
                    "Give one value per row."
                )
    if train[0].values.shape[1:] != test[0].values.shape[1:]:
        raise test[0].error(
            f"has rows of shape {test[0].values.shape[1:]}, but the training rows have "
            f"{train[0].values.shape[1:]}. Make both with the same steps."
        )
    x_train, x_test = inputs_of(train[0]), inputs_of(test[0])
    if (x_train.dtype == torch.uint8) != (x_test.dtype == torch.uint8):
        raise test[0].error("and the training images must both be uint8, or neither. Convert one.")
    names, y_train, y_test = _categories(train[1], test[1], n_classes)
    group_names, *groups = _groups(train[2], test[2]) if len(train) > 2 else ([], None, None)
    wider = torch.promote_types(x_train.dtype, x_test.dtype)
    return Splits(
        title,
        names,
        Split.of(x_train.to(wider), y_train, groups[0]),
        Split.of(x_test.to(wider), y_test, groups[1]),
        group_names,
    )


def _groups(train: Array, test: Array) -> tuple[list[str], Tensor, Tensor]:
    """Number the groups that occur. Unlike class numbers, values such as 2019 are just names."""
    names, *splits = _categories(train, test, None)
    used, numbers = torch.cat(splits).unique(return_inverse=True)
    return [names[i] for i in used.tolist()], numbers[: len(splits[0])], numbers[len(splits[0]) :]


def inputs_of(array: Array) -> Tensor:
    x = array.values
    if x.dtype.kind not in "biuf":
        raise array.error(f"holds {x.dtype} values. Convert them to numbers.")
    if x.dtype == np.uint8 and x.ndim in (3, 4):
        images = torch.from_numpy(x[:, None] if x.ndim == 3 else x)
        channels_last = images.shape[1] not in (1, 3) and images.shape[3] in (1, 3)
        return images.permute(0, 3, 1, 2) if channels_last else images
    x = x if x.ndim > 1 else x[:, None]
    inputs = allocate(x.shape, torch.float32 if np.can_cast(x.dtype, np.float32) else torch.float64)
    np.copyto(inputs.numpy(), x, "unsafe")
    if len(bad := map_rows(lambda rows: ~rows.isfinite().flatten(1).all(1), inputs).nonzero()):
        raise array.error(
            f"has NaN or infinite values in {len(bad)} of its rows, first in row {int(bad[0])}. "
            "Drop or fill those rows."
        )
    return inputs


def _categories(train: Array, test: Array, count: int | None) -> tuple[list[str], Tensor, Tensor]:
    """Return the category names, and each split's indices into them.

    Whole numbers are indices already: a class that no example has is still one that an
    adversary may flip to. Text, and the pair -1 and +1, are names.
    """
    for array in (train, test):
        if array.values.dtype.kind not in "biufSU":
            raise array.error(f"holds {array.values.dtype} values. Use whole numbers or text.")
    textual = [array.values.dtype.kind in "SU" for array in (train, test)]
    if textual[0] != textual[1]:
        raise test.error(f"and {train.name} must both be text or both numbers. Convert one.")
    columns = [array.values.ravel() for array in (train, test)]
    values = np.concatenate(
        [np.char.decode(c, errors="replace") if c.dtype.kind == "S" else c for c in columns]
    )
    distinct, numbers = np.unique(values, return_inverse=True)
    if textual[0]:
        distinct, merged = np.unique([category(name) for name in distinct], return_inverse=True)
        numbers = merged[numbers]
        for marker in [*missing_among(distinct.tolist()), *distinct[distinct == ""]]:
            raise test.error(
                f"or {train.name} has '{marker}', which looks like a missing value. Remove those "
                "rows or, if it is a class, rename it."
            )
    if textual[0] or distinct.tolist() == [-1, 1]:
        names = distinct.astype(str if textual[0] else int).astype(str).tolist()
        spellings: dict[str, str] = {}
        for name in names:
            if (other := spellings.setdefault(plain(name), name)) != name:
                raise test.error(f"and {train.name} have both {other!r} and {name!r}. Keep one.")
    else:
        for array, y in zip((train, test), columns, strict=True):
            if len(bad := np.flatnonzero(~np.isin(y, np.arange(count or MOST_CLASSES)))):
                raise array.error(
                    f"has {y[bad[0]]} in row {bad[0]}. In both splits, use whole numbers from 0 "
                    f"to {(count or MOST_CLASSES) - 1:,}, or only -1 and +1, or text."
                )
        numbers = values.astype(np.int64)
        names = [str(number) for number in range(numbers.max() + 1)]
    if count is not None and len(names) > count:
        raise train.error(f"has {len(names)} classes, not {count}. Raise 'n_classes'.")
    names += [str(number) for number in range(len(names), count or 0)]
    indices = torch.from_numpy(numbers).long()
    return names, indices[: len(train.values)], indices[len(train.values) :]
