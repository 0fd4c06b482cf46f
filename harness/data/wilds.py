"""The image classification sets of WILDS (Koh et al., 2021), read by the `wilds` package."""

import sys
import warnings
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import torch
from PIL import Image
from pydantic import Field, PositiveInt
from torch import Tensor

from harness.contracts.splits import Split, Splits
from harness.data.dataset import DataPath, Dataset, data_dir
from harness.data.images import stack
from harness.errors import InputError, first_line, suggest
from harness.utils.progress import track

DOWNLOADS = "https://wilds.stanford.edu/downloads"
USUAL_SIZES = {"iwildcam": 448}  # whose images vary
GROUPS = {"fmow": ["region"]}  # where the package has several groupings
SPLITS = ("train", "val", "test")


class Wilds(Dataset, kind="wilds"):
    """A WILDS image set, with its official splits and groups. Nothing is downloaded."""

    name: str
    """The data set's name in WILDS, such as camelyon17 or waterbirds."""
    path: DataPath | None = None
    """The folder that holds NAME_vVERSION; null is HARNESS_DATA_DIR."""
    group: list[str] | None = Field(None, min_length=1)
    """The metadata fields whose combinations are the groups; null is WILDS's own grouping."""
    size: PositiveInt | None = None
    """Resizes images to a square of so many pixels a side; null is the set's usual size."""

    def read(self) -> Splits:
        data = self._open()
        if not (
            data.is_classification
            and data.y_size == 1
            and isinstance(data.get_input(0), Image.Image)
        ):
            raise InputError(f"{self.name} is not a set of images with one class each.", "name")
        names, group = self._groups(data)
        size = (
            self.size
            or USUAL_SIZES.get(self.name)
            or min(data.original_resolution or data.get_input(0).size)
        )

        def split(name: str) -> Split:
            rows = (torch.as_tensor(data.split_array) == data.split_dict[name]).nonzero()[:, 0]
            chosen = self.sampled(Split.of(rows, data.y_array[rows], group[rows]))
            images = [
                (f"image {row} of {self.name}", partial(_image, data, row))
                for row in chosen.x.tolist()
            ]
            pixels = stack(track(images, "images"), len(images), size)
            return Split(y=chosen.y, index=chosen.index, group=chosen.group, **pixels)

        train, validation, test = map(split, SPLITS)
        classes = [_value(data, "y", number) for number in range(data.n_classes)]
        title, metric = self.name.capitalize(), self._metric(names)
        return Splits(
            title, classes, train, test, names, validation=validation, official_metric=metric
        )

    def _metric(self, groups: list[str]) -> tuple[str, ...]:
        if self.name == "iwildcam":
            return ("macro_f1",)
        by_group = self.name in ("celebA", "fmow", "waterbirds")
        if by_group and self.group in (None, GROUPS.get(self.name)):
            return "worst_group", *(name for name in groups if name != "region=Other")
        return ()

    def _open(self) -> Any:
        wilds, root = _package(), self.path or data_dir() or Path()
        if self.name not in (known := wilds.supported_datasets):
            raise InputError(f"WILDS has no '{self.name}'. {suggest(self.name, known)}", "name")
        try:
            root.resolve(strict=True)  # WILDS would create a missing folder
            # Only some of FMoW's times have milliseconds, and pandas 2 takes one format for all.
            times = mock.patch("pandas.to_datetime", partial(pd.to_datetime, format="ISO8601"))
            with times, _writable_values(), warnings.catch_warnings(action="ignore"):
                return wilds.get_dataset(self.name, root_dir=str(root), download=False)
        except Exception as error:  # each loader raises its own type
            cause = first_line(error).partition(". ")[0]
            raise InputError(
                f"{self.name} could not be read ({cause}). Get it from {DOWNLOADS}, and unpack it "
                f"as {root / self.name}_v1.0, or its later version, so that RELEASE_v1.0.txt and "
                "the metadata lie directly in that folder. 'path' or HARNESS_DATA_DIR names "
                "another root."
            ) from error

    def _groups(self, data: Any) -> tuple[list[str], Tensor]:
        grouper = getattr(data, "_eval_grouper", None)
        if not (
            fields := self.group or GROUPS.get(self.name) or (grouper and grouper.groupby_fields)
        ):
            raise InputError(f"name its 'group'. {suggest('', data.metadata_fields)}")
        for field in set(fields) - set(data.metadata_fields):
            hint = suggest(field, data.metadata_fields)
            raise InputError(f"{self.name} has no field '{field}'. {hint}", "group")
        columns = data.metadata_array[:, [data.metadata_fields.index(field) for field in fields]]
        combinations, group = columns.unique(dim=0, return_inverse=True)
        names = [
            ", ".join(f"{f}={_value(data, f, v)}" for f, v in zip(fields, values, strict=True))
            for values in combinations.tolist()
        ]
        return names, group


def _writable_values() -> AbstractContextManager[object]:
    """RxRx1's loader writes to a column's `values`, which pandas 3 has made read-only."""
    values = vars(pd.Series)["values"].fget
    return mock.patch.object(pd.Series, "values", property(lambda column: values(column).copy()))


def _package() -> Any:
    """Import `wilds` with `outdated` hidden, whose check of PyPI can keep Python from exiting."""
    modules: dict[str, Any] = sys.modules
    before, modules["outdated"] = modules.get("outdated"), None
    try:
        return import_module("wilds")
    except ImportError as error:
        raise InputError(
            'WILDS sets need an extra: pip install ".[wilds]" in the clone.'
        ) from error
    finally:
        modules["outdated"] = before
        if before is None:
            del modules["outdated"]


def _image(data: Any, row: int) -> Image.Image:
    image: Image.Image = data.get_input(row)
    return image


def _value(data: Any, field: str, number: int) -> str:
    names = (data.metadata_map or {}).get(field)
    return str(number if names is None else names[number]).strip()
