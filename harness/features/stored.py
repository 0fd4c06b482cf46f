"""Features that were extracted once, so that everyone certifies on the same bits."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import AfterValidator
from torch import Tensor

from harness.contracts.kinds import paths_in, without_hashes
from harness.contracts.splits import Splits
from harness.data.dataset import DataPath, Dataset, Generated
from harness.errors import InputError
from harness.features.step import Step
from harness.features.stored_file import Header, read_features
from harness.results.records import format_settings
from harness.utils.files import published_folder
from harness.utils.progress import console

CHOOSING = "classes", "holdout", "validation", "imbalance", "subsample"  # keys of any data set


def _or_published(path: Path) -> Path:
    published = published_folder() / "features" / path.name
    return published if published.exists() and not path.exists() else path


class Stored(Step, kind="stored"):
    """The output of a first step, from a file that `harness features` wrote. The data set itself
    is not needed, except by a method that takes raw inputs.
    """

    exact = True

    path: Annotated[DataPath, AfterValidator(_or_published)]
    """The file: beside the suite, in HARNESS_DATA_DIR, or one that comes with the harness."""

    @cached_property
    def header(self) -> Header:
        return Header.read(self.path)

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"outside_data"} if self.header.outside_data else ())

    @property
    def learns(self) -> bool:
        return self.header.learns

    def identity(self) -> str:
        return self.header.checksum

    def describe(self) -> str:
        return f"{self.header.description}, stored in 8 bits ({self.header.checksum[:8]})"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        return train, test  # `read` has given the features already

    def read(self, dataset: Dataset, raw: bool) -> Splits:
        """The whole data set: these features, or the `raw` inputs that they were made from."""
        header, name = self.header, self.path.name
        if header.learns and (keys := [key for key in CHOOSING if getattr(dataset, key)]):
            raise InputError(
                f"the features in {name} were learned from all training examples, so '{keys[0]}' "
                "cannot leave some out. Remove it, or use the step itself.",
                keys[0],
            )
        # A user's files may have changed since, so they are compared wherever they are present.
        if raw or any(path.exists() for path in paths_in(dataset)):
            if (original := read_whole(dataset)).digest() != header.source:
                raise InputError(
                    f"{name} was not made from this data: its examples, labels or order differ. "
                    "Use the copy that it was made from, or store the features again."
                )
            return original if raw else read_features(self.path)
        if (asked := recipe_of(dataset)) != header.dataset:
            raise InputError(
                f"{name} holds features of the data set with {format_settings(header.dataset)}, "
                f"and this one has {format_settings(asked)}. Store its own, with "
                "`harness features`."
            )
        for path in paths_in(dataset)[:1]:
            console.print(f"There is no {path}, so the examples and labels are those in {name}")
        return read_features(self.path)


def recipe_of(dataset: Dataset) -> dict[str, Any]:
    """The keys that say which data this is. Those that all data sets have apply afterwards."""
    written = without_hashes(dataset.config())
    return {key: value for key, value in written.items() if key not in Dataset.model_fields}


def read_whole(dataset: Dataset) -> Splits:
    if isinstance(dataset, Generated):
        raise InputError("synthetic data is drawn afresh, so its features cannot be stored.")
    data = dataset.model_copy(update=dict.fromkeys(CHOOSING)).read()
    return replace(data, test=dataset.decoded(data.test))
