"""Tables with named label and group columns."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from harness.contracts.kinds import Declared, NamedKeys
from harness.contracts.splits import SPLITS, Split, Splits
from harness.data.contamination import gives_class_away
from harness.data.dataset import DataPath, Dataset
from harness.data.encoding import (
    categories,
    encode_categories,
    lay_out,
    looks_numeric,
    normalise_categories,
    numbers,
    positions,
    standardise,
)
from harness.data.frames import Frames, read_frame
from harness.data.sheet import Sheet, is_parquet, plain
from harness.data.texts import MAX_BYTES, encode_texts
from harness.errors import InputError, located, suggest
from harness.utils.memory import require_memory
from harness.utils.names import missing_among
from harness.utils.progress import track

SPLIT_SEED = 0  # fixed, so that every method and seed is tested on the same rows
MOST_BYTES = 2**33  # after categories become inputs
CSV_KEYS = "columns", "separator", "skip_rows"
FILE = "file"  # the column that says which of several files a row is from
NAMELESS = re.compile(r"(unnamed: \d+)?")  # pandas saves an empty column name as "Unnamed: 0"

Names = Annotated[
    list[str],
    BeforeValidator(
        lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=str | list[str]
    ),
]


def _by_column(markers: object) -> object:
    def texts(own: object) -> list[str]:  # YAML reads -9 as a number
        return [str(getattr(m, "text", m)) for m in (own if isinstance(own, list) else [own])]

    named = markers if isinstance(markers, dict) else {"*": markers}
    return {str(name): texts(own) for name, own in named.items()}


Markers = Annotated[dict[str, list[str]], BeforeValidator(_by_column, json_schema_input_type=Any)]
Separator = Annotated[str, Field(min_length=1, max_length=1)]


class File(Declared):
    """One of a table's files, with what sets it apart from the others."""

    path: DataPath
    """The CSV or Parquet file, beside the suite or in HARNESS_DATA_DIR."""
    separator: Separator | None = None
    """The character between this file's cells; null is the table's."""
    missing: Markers = Field({})
    """Values that mark a missing cell in this file, in addition to the table's."""


OnlyPath = BeforeValidator(
    lambda v: v if isinstance(v, dict) else {"path": v}, json_schema_input_type=str | File
)


class Tabular(Dataset, kind="table"):
    """A CSV or Parquet file with a row per example. Columns of text become an input per value."""

    path: DataPath | None = None
    """The CSV or Parquet file, beside the suite or in HARNESS_DATA_DIR; give this or `paths`."""
    paths: Annotated[dict[str, Annotated[File, OnlyPath]], NamedKeys] = Field({})
    """A file for each group, by the group's name, in place of `path`."""
    test: DataPath | None = None
    """A second file that holds the test rows, in place of `test_share`."""
    test_group: str | None = None
    """The name of a group to hold out as the test set, in place of `test_share`."""
    test_share: float = Field(0.25, gt=0, lt=1)
    """The random fraction of the rows that is tested on, the same in every run."""
    label: str | None = None
    """The column whose values are the classes; only `causal_parents` does without."""
    text: str | None = None
    """A column of free text, which is then the only input."""
    max_bytes: PositiveInt = MAX_BYTES
    """Texts are cut to so many bytes of UTF-8."""
    group: Names = Field([])
    """The columns whose combinations of values are the groups; the label may be one."""
    inputs: Names | None = Field(None, min_length=1)
    """The input columns; null is all but the label, the groups and those under `drop`."""
    drop: Names = Field([])
    """Columns to leave out of the inputs."""
    categorical: Names = Field([])
    """Columns to encode one-hot although they hold numbers."""
    standardise: bool = True
    """Scales numeric columns to mean 0 and standard deviation 1 on the training rows."""
    columns: list[str] = Field([])
    """The names of the columns, for a file that has no header."""
    skip_rows: NonNegativeInt = 0
    """How many lines to skip at the top of a CSV file, such as a title."""
    missing: Markers = Field({})
    """Values that mark a missing cell: one, a list, or a mapping by column (`"*"` for all). An
    empty cell, NA and the like always do, in a column of numbers.
    """
    separator: Separator = ","
    """The character between a CSV file's cells; a space stands for any run of spaces."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of the numbers in the file."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.path or self.paths):
            raise InputError("the key 'path' is missing. Add it.")
        given = [key for key in self.model_fields_set if getattr(self, key)]
        for keys in (("path", "paths"), ("test", "test_group", "test_share")):
            if len(both := [key for key in keys if key in given]) > 1:
                raise InputError(f"both '{both[0]}' and '{both[1]}' are given. Keep one.", both[1])
        if self.paths and self.test:
            raise InputError(
                "list the test file under 'paths', and name it as 'test_group'.", "test"
            )
        if self.label and plain(self.label) in map(plain, self.inputs or ()):
            raise InputError(f"the label '{self.label}' cannot also be an input.", "inputs")
        if self.text and (self.inputs or plain(self.text) == plain(self.label)):
            raise InputError("a 'text' is the only input, and is not the label.", "text")
        if self.inputs and self.drop:
            raise InputError("both 'inputs' and 'drop' are given. Keep one.", "drop")
        paths = [self.path, self.test, *(own.path for own in self.paths.values())]
        for some, applies, when in (
            (CSV_KEYS, not all(map(is_parquet, filter(None, paths))), "to a CSV file"),
            (("max_bytes",), self.text, "to a 'text'"),
            (("test", "test_group", "test_share"), self.label, "with a 'label'"),
        ):
            for key in (key for key in some if key in given and not applies):
                raise InputError(f"'{key}' applies only {when}. Remove it.", key)
        return self

    @property
    def group_columns(self) -> list[str]:
        return self.group or ([FILE] if self.paths else [])

    def title(self) -> str:
        return self.path.name if self.path else ", ".join(self.paths)

    def _sheet(self, path: Path, own: File | None = None) -> Sheet:
        separator = (own and own.separator) or self.separator
        sheet = Sheet.read(path, separator, self.columns, skip=self.skip_rows)
        for markers in filter(None, [self.missing, own.missing if own else {}]):
            sheet = sheet.blank(markers, self.decimal)
        return sheet

    def sheets(self) -> list[Sheet]:
        """Return the training rows and, if there are labels, the test rows."""
        with located("path" if self.path else "paths"):
            each = {name: self._sheet(own.path, own) for name, own in self.paths.items()}
            sheet = self._sheet(self.path) if self.path else Sheet.stack(each, FILE)
        if not self.label:
            return [sheet]
        if self.test:
            with located("test"):
                return [sheet, self._sheet(self.test)]
        if self.test_group is not None:
            names, [group] = self._groups([sheet])
            if group is None or len(names) < 2 or self.test_group not in names:
                hint = suggest(self.test_group, names) if names[1:] else "It needs two groups."
                raise InputError(f"'{self.test_group}' cannot be held out. {hint}", "test_group")
            held = (group == names.index(self.test_group)).numpy()
            return [sheet.where(~held), sheet.where(held)]
        # Split by position alone, so that no label decides which rows are trained on.
        count = len(sheet.cells)
        tested = np.random.default_rng(SPLIT_SEED).permutation(count) < self.test_share * count
        if tested.all():
            raise InputError(f"{sheet.path} has too few rows to keep some for testing.", "path")
        return [sheet.where(~tested), sheet.where(tested)]

    def read(self) -> Splits:
        sheets = self.sheets()
        for key in ("group", "inputs", "drop", "categorical"):
            for name in getattr(self, key) or ():
                sheets[0].column(name, key)
        class_names, labels = self._labels(sheets)
        group_names, groups = self._groups(sheets)
        input_names, inputs, scaling = self._inputs(sheets, labels[0])
        train, *test = map(Split.of, inputs, labels, groups)
        origins = {name: sheet.lines for name, sheet in zip(SPLITS, sheets, strict=False)}
        tested = test[0] if test else train[:0]
        return Splits(
            self.title(),
            class_names,
            train,
            tested,
            group_names,
            input_names,
            scaling=scaling,
            origins=origins,
            maybe_seen=not self.test,
        )

    def _labels(self, sheets: list[Sheet]) -> tuple[list[str], list[Tensor]]:
        if not self.label:
            return [], [torch.zeros(len(sheets[0].cells))]
        train, test = columns = [self._filled(sheet, self.label, "label") for sheet in sheets]
        names = categories(self.label, columns)
        learned = self.test and self._readers.learn and not self.classes
        if learned and (unseen := ~test.isin(train.unique())).any():
            known = ", ".join(categories(self.label, [train])[:20])
            advice = "Correct it, or list the classes to keep under 'classes'."
            raise sheets[1].error(
                self.label, unseen, f", but the training labels are {known}. {advice}"
            )
        return names, [positions(column, names) for column in columns]

    def _groups(self, sheets: list[Sheet]) -> tuple[list[str], list[Tensor | None]]:
        """Make a group for each combination of the group columns' values that occurs."""
        if not self.group_columns:
            return [], [None] * len(sheets)
        parts = {
            name: [self._filled(sheet, name, "group") for sheet in sheets]
            for name in self.group_columns
        }
        values = [categories(name, columns) for name, columns in parts.items()]
        codes = [
            torch.cat([positions(column, own) for column in columns])
            for columns, own in zip(parts.values(), values, strict=True)
        ]
        combinations = pd.DataFrame(torch.stack(codes, 1).numpy()).groupby(list(range(len(codes))))
        found = combinations.first().index.to_frame().itertuples(index=False)
        names = [" / ".join(map(list.__getitem__, values, code)) for code in found]
        groups = torch.tensor(combinations.ngroup().to_numpy())
        return names, list(groups.split([len(sheet.cells) for sheet in sheets]))

    def input_columns(self, sheet: Sheet) -> list[str]:
        others = [*self.group, *self.drop, *filter(None, [self.paths and FILE, self.label])]
        left = [name for name in sheet.names if name not in map(plain, others)]
        return list(map(plain, [self.text] if self.text else self.inputs or left))

    def _withheld(self, train: Sheet, y: Tensor, names: Iterable[str]) -> dict[str, str]:
        """Those of these columns that would give the class away, each with the reason."""
        found = {}
        for name in (name for name in names if name not in map(plain, self.inputs or ())):
            if NAMELESS.fullmatch(name):
                found[name] = (
                    f'has no name, and may be row numbers. Name it, or set drop: ["{name}"].'
                )
            elif self.label and gives_class_away(name, train.cells[name], y):
                found[name] = (
                    "looks like row numbers or an identifier, and gives the class away. 'drop' it "
                    "or, if it is a real input, list it under 'inputs'."
                )
        return found

    def _inputs(
        self, sheets: list[Sheet], y: Tensor
    ) -> tuple[list[str], list[Tensor], Tensor | None]:
        """Their names, their values by sheet, and their means and deviations if they were scaled.

        For fitted models alone, a cell that cannot be made a number is just not attacked.
        """
        if self.text:
            texts = [sheet.column(self.text, "text") for sheet in sheets]
            return [], encode_texts(texts, self.max_bytes), None
        if not (wanted := self.input_columns(sheets[0])):
            raise InputError(f"{self.title()} has no column left to serve as an input.")
        withheld, strict = self._withheld(sheets[0], y, wanted), self._readers.numbers
        for name, why in withheld.items() if strict else ():
            raise InputError(f"{sheets[0].path}: the column '{name}' {why}")
        declared = {*map(plain, self.categorical), *sheets[0].categorical}
        scales: dict[str, tuple[float, float]] = {}

        def encode(name: str) -> tuple[list[str], list[Tensor]] | None:
            with suppress(*([] if strict else [InputError])):
                if name in declared or not looks_numeric(name, sheets, self.decimal):
                    return encode_categories(name, sheets, self.decimal)
                values = [numbers(name, sheet, self.decimal, strict) for sheet in sheets]
                if self.standardise:
                    scales[name] = standardise(values)
                return [name], values
            return None

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            started = [pool.submit(encode, name) for name in wanted if name not in withheld]
            columns = [own for each in track(started, "columns") if (own := each.result())]
        columns = columns or [([""], [torch.zeros(len(sheet.cells), 1) for sheet in sheets])]
        names = [name for own, _ in columns for name in own]
        size = 8 * len(names) * sum(len(sheet.cells) for sheet in sheets)
        widest = max(columns, key=lambda column: len(column[0]))[0][0].partition("=")[0]
        advice = f"'drop' some columns, such as '{widest}'."
        if size > MOST_BYTES:
            raise InputError(f"with its categories, the table's inputs exceed 8 GiB. {advice}")
        require_memory(size, "the table's inputs", advice)
        blocks = ([(len(own), parts[s]) for own, parts in columns] for s in range(len(sheets)))
        scaling = torch.tensor([scales.get(name, (0, 1)) for name in names], dtype=torch.float64)
        return names, list(map(lay_out, blocks)), scaling.T.contiguous() if scales else None

    def frames(self) -> Frames:
        sheets = self.sheets()
        files = {name: self._frame(own.path, own) for name, own in self.paths.items()}
        if files:
            train = test = pd.concat(rows.assign(**{FILE: name}) for name, rows in files.items())
        else:
            assert self.path
            train = self._frame(self.path)
            test = self._frame(self.test) if self.test else train
        train, test = train.loc[sheets[0].lines], test.loc[sheets[-1].lines]
        why = self._withheld(sheets[0], self._labels(sheets)[1][0], sheets[0].names)
        why |= dict.fromkeys({*sheets[0].names} - {*sheets[-1].names}, "the test file lacks.")
        why[plain(self.label)] = "is the label."
        own = {plain(name): name for name in reversed(train.columns)}
        withheld = {name: why[plain(name)] for name in train.columns if plain(name) in why}
        columns = [
            own[name] for name in self.input_columns(sheets[0]) if name in own.keys() - why.keys()
        ]
        renamed = test.rename(columns=lambda name: own.get(plain(name), name))
        return Frames(train, train if self.holdout else renamed, columns, withheld)

    def _frame(self, path: Path, own: File | None = None) -> pd.DataFrame:
        """Indexed as its sheet is."""
        separator = (own and own.separator) or self.separator
        markers = [self.missing, own.missing if own else {}]
        frame = read_frame(path, separator, self.decimal, self.columns, self.skip_rows, markers)
        lines = self._sheet(path, own).lines
        if len(frame) != len(lines):  # a row of separators alone is no example
            frame = frame[frame.map(lambda cell: pd.notna(cell) and str(cell).strip()).any(axis=1)]
        if len(frame) != len(lines):
            raise InputError(
                f"pandas reads {len(frame):,} rows from {path}, and not {len(lines):,}."
            )
        return frame.set_axis([f"{path.name}:{line}" for line in lines] if own else lines)

    def _filled(self, sheet: Sheet, name: str, key: str) -> "pd.Series[str]":
        column = normalise_categories(sheet.column(name, key), self.decimal)
        if (empty := column == "").any():
            raise sheet.error(
                name, empty, f". Every row needs a {key}: fill it, or remove the row."
            )
        missing = column.isin(missing_among(set(column.unique())))
        if missing.any() and plain(name) not in map(plain, self.categorical):
            advice = "Remove the row or, if that is a value, list the column under 'categorical'."
            raise sheet.error(name, missing, f", which looks like a missing {key}. {advice}")
        return column
