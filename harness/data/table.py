"""Tables with named label and group columns."""

import re
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from torch import Tensor

from harness.contracts.splits import Split, Splits
from harness.data.dataset import DataPath, Dataset
from harness.data.encoding import (
    categories,
    looks_numeric,
    normalise_categories,
    numbers,
    one_hot,
    positions,
)
from harness.data.sheet import Sheet, plain
from harness.data.texts import MAX_BYTES, encode_texts
from harness.errors import InputError, located
from harness.utils.progress import track

SPLIT_SEED = 0  # fixed, so that every method and seed is tested on the same rows
MOST_CELLS = 2**30  # after categories become inputs: 8 GiB
MISSING = ("?", "#n/a", "n/a", "na", "nan", "null")
NAMELESS = re.compile(r"(unnamed: \d+)?")  # pandas saves an empty column name as "Unnamed: 0"

Names = Annotated[
    list[str],
    BeforeValidator(
        lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=str | list[str]
    ),
]


class Table(Dataset, kind="table"):
    """A CSV or Parquet file with a row per example. Columns of text become an input per value."""

    path: DataPath
    test: DataPath | None = None
    test_share: float = Field(0.25, gt=0, lt=1)
    label: str | None = None
    text: str | None = None  # a column of free text, which is then the only input
    max_bytes: PositiveInt = MAX_BYTES
    group: Names = Field([])
    inputs: Names | None = Field(None, min_length=1)
    drop: Names = Field([])
    categorical: Names = Field([])
    standardise: bool = True
    separator: str = Field(",", min_length=1, max_length=1)
    decimal: Literal[".", ","] = "."

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test and "test_share" in self.model_fields_set:
            raise InputError("both 'test' and 'test_share' are given. Keep one.", "test_share")
        if self.label and plain(self.label) in map(plain, self.inputs or ()):
            raise InputError(f"the label '{self.label}' cannot also be an input.", "inputs")
        if self.text and (self.inputs or plain(self.text) == plain(self.label)):
            raise InputError("a 'text' is the only input, and is not the label.", "text")
        if self.inputs and self.drop:
            raise InputError("both 'inputs' and 'drop' are given. Keep one.", "drop")
        return self

    def title(self) -> str:
        return self.path.name

    def sheets(self) -> list[Sheet]:
        """Return the training rows and, if there are labels, the test rows."""
        with located("path"):
            sheet = Sheet.read(self.path, self.separator)
        if not self.label:
            return [sheet]
        if self.test:
            with located("test"):
                return [sheet, Sheet.read(self.test, self.separator)]
        # Split by position alone, so that no label decides which rows are trained on.
        count = len(sheet.cells)
        tested = np.random.default_rng(SPLIT_SEED).permutation(count) < self.test_share * count
        if tested.all():
            raise InputError(f"{self.path} has too few rows to keep some for testing.", "path")
        return [sheet.where(~tested), sheet.where(tested)]

    def read(self) -> Splits:
        sheets = self.sheets()
        for key in ("group", "inputs", "drop", "categorical"):
            for name in getattr(self, key) or ():
                sheets[0].column(name, key)
        class_names, labels = self._labels(sheets)
        group_names, groups = self._groups(sheets)
        input_names, inputs = self._inputs(sheets)
        scaling = self._standardised(input_names, inputs, sheets[0].names)
        train, *test = map(Split.of, inputs, labels, groups)
        tested = test[0] if test else train[:0]
        return Splits(
            self.title(), class_names, train, tested, group_names, input_names, scaling=scaling
        )

    def _labels(self, sheets: list[Sheet]) -> tuple[list[str], list[Tensor]]:
        if not self.label:
            return [], [torch.zeros(len(sheets[0].cells))]
        train, test = columns = [self._filled(sheet, self.label, "label") for sheet in sheets]
        names = categories(self.label, columns)
        if self.test and (unseen := ~test.isin(train.unique())).any():
            known = ", ".join(categories(self.label, [train])[:20])
            raise sheets[1].error(self.label, unseen, f", but the training labels are {known}.")
        return names, [positions(column, names) for column in columns]

    def _groups(self, sheets: list[Sheet]) -> tuple[list[str], list[Tensor | None]]:
        """Make a group for each combination of the group columns' values that occurs."""
        if not self.group:
            return [], [None] * len(sheets)
        parts = {
            name: [self._filled(sheet, name, "group") for sheet in sheets] for name in self.group
        }
        values = [categories(name, columns) for name, columns in parts.items()]
        codes = [positions(pd.concat(c), v) for c, v in zip(parts.values(), values, strict=True)]
        combinations = pd.DataFrame(torch.stack(codes, 1).numpy()).groupby(list(range(len(codes))))
        found = combinations.first().index.to_frame().itertuples(index=False)
        names = [" / ".join(map(list.__getitem__, values, code)) for code in found]
        groups = torch.tensor(combinations.ngroup().to_numpy())
        return names, list(groups.split([len(sheet.cells) for sheet in sheets]))

    def _inputs(self, sheets: list[Sheet]) -> tuple[list[str], list[Tensor]]:
        if self.text:
            texts = [sheet.column(self.text, "text") for sheet in sheets]
            return [], encode_texts(texts, self.max_bytes)
        others = set(map(plain, [*self.group, *self.drop, *([self.label] if self.label else [])]))
        wanted = self.inputs or [name for name in sheets[0].names if name not in others]
        if not wanted:
            raise InputError(f"{self.title()} has no column left to serve as an input.")
        # Row numbers give away the labels of a sorted file.
        for name in filter(NAMELESS.fullmatch, wanted):
            raise InputError(
                f"{self.path} has a column with no name, perhaps of row numbers. "
                f'Name it, or set drop: ["{name}"].'
            )
        declared = {*map(plain, self.categorical), *sheets[0].categorical}
        names: list[str] = []
        blocks = []
        for name in map(plain, track(wanted, "columns")):
            if name in declared or not looks_numeric(name, sheets, self.decimal):
                added, block = one_hot(name, sheets, self.decimal)
            else:
                added, block = [name], [numbers(name, sheet, self.decimal) for sheet in sheets]
            names += added
            blocks.append(block)
            if len(names) * sum(map(len, block)) > MOST_CELLS:
                raise InputError(f"with '{name}', the inputs exceed 8 GiB. 'drop' some columns.")
        return names, [torch.cat(columns, 1) for columns in zip(*blocks, strict=True)]

    def _standardised(
        self, names: list[str], inputs: list[Tensor], columns: list[str]
    ) -> Tensor | None:
        """Standardises the numeric inputs in place, and returns the means and the deviations."""
        numeric = [place for place, name in enumerate(names) if name in columns]
        if not (self.standardise and numeric):
            return None
        scaling = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, len(names))
        for place in numeric:
            known = (column := inputs[0][:, place])[~column.isnan()]
            mean, deviation = float(known.mean()), float(known.std(correction=0))
            # A column that is constant but for rounding would blow any other value up.
            scaling[0, place], scaling[1, place] = (
                mean,
                deviation if deviation > 1e-7 * abs(mean) else 1,
            )
        for x in inputs:
            x.sub_(scaling[0]).div_(scaling[1])
        return scaling

    def _filled(self, sheet: Sheet, name: str, key: str) -> "pd.Series[str]":
        column = sheet.column(name, key)
        if (empty := column == "").any():
            raise sheet.error(
                name, empty, f". Every row needs a {key}: fill it, or remove the row."
            )
        missing = column.str.lower().isin(MISSING)
        if missing.any() and plain(name) not in map(plain, self.categorical):
            advice = "Remove the row or, if that is a value, list the column under 'categorical'."
            raise sheet.error(name, missing, f", which looks like a missing {key}. {advice}")
        return normalise_categories(column, self.decimal)
