"""Tables with named label and group columns."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.contracts.splits import SPLITS, Split, Splits, by_unit
from harness.data.contamination import gives_class_away
from harness.data.encoding import (
    categories,
    continuous_labels,
    encode_categories,
    lay_out,
    looks_numeric,
    normalise_categories,
    numbers,
    positions,
    standardise,
)
from harness.data.frames import Frames, check_padding, read_frame
from harness.data.sheet import Sheet, plain
from harness.data.table_keys import FILE, File, TableKeys
from harness.data.texts import encode_texts
from harness.errors import InputError, located, suggest
from harness.utils.memory import require_memory
from harness.utils.names import category, missing_among
from harness.utils.progress import track
from harness.utils.row_hashes import hash_rows

SPLIT_SEED = 0  # fixed, so that every method and seed is tested on the same rows
MOST_BYTES = 2**33  # after categories become inputs
NAMELESS = re.compile(r"(unnamed: \d+)?")  # pandas saves an empty column name as "Unnamed: 0"


class Tabular(TableKeys, kind="table"):
    """A CSV or Parquet file with a row per example. Columns of text become an input per value."""

    def _file(self, path: Path) -> File:
        inside = self.member if path == self.path and isinstance(self.member, str) else None
        return File.model_construct(path=path, member=inside)

    def _sheet(self, own: File) -> Sheet:
        separator = own.separator or self.separator
        sheet = Sheet.read(own.path, separator, self.columns, self.skip_rows, own.member)
        for markers in filter(None, [self.missing, own.missing]):
            sheet = sheet.blank(markers, self.decimal)
        return sheet

    def sheets(self) -> list[Sheet]:
        """Return the training rows and, if there are labels, the test rows."""
        with located("path" if self.path else "paths"):
            each = {name: self._sheet(own) for name, own in self.by_group.items()}
            sheet = (
                Sheet.stack(each, FILE) if each else self._sheet(self._file(self.path or Path()))
            )
        if not self.label:
            return [sheet]
        if self.test:
            with located("test"):
                test = self._sheet(self._file(self.test))
        else:
            held = self._held_out(sheet)
            if held.all() or not held.any():
                message = (
                    f"{sheet.path} has too few rows to keep some for testing, and for training."
                )
                raise InputError(message, "path")
            sheet, test = sheet.where(~held), sheet.where(held)
        trained, tested = self._units([sheet, test])
        if trained is None or tested is None or not (shared := torch.isin(trained, tested)).any():
            return [sheet, test]
        if shared.all():
            raise InputError(f"every '{self.together}' has a row in the test set.", "together")
        return [replace(sheet.where(~shared.numpy()), left_out=int(shared.sum())), test]

    def _unlabelled(self, train: Sheet) -> list[Sheet]:
        if not self.unlabelled:
            return []
        with located("unlabelled"):
            sheet = self._sheet(self._file(self.unlabelled))
            for name in filterfalse(NAMELESS.fullmatch, self.input_columns(train)):
                sheet.column(name)
        return [sheet]

    def _held_out(self, sheet: Sheet) -> NDArray[np.bool_]:
        held = np.ones(len(sheet.cells), bool)
        for name, values in self.test_where.items():
            column = normalise_categories(sheet.column(name, "test_where"), self.decimal)
            wanted = [category(value, self.decimal) for value in values]
            for value in set(wanted) - set(column.unique()):
                hint = suggest(value, column.unique())
                raise InputError(f"no row has '{value}' as its '{name}'. {hint}", "test_where")
            held &= column.isin(wanted).to_numpy()
        if self.test_group:
            names, [group] = self._groups([sheet])
            for name in self.test_group:
                if group is None or name not in names or set(names) <= set(self.test_group):
                    unknown = name not in names and names[1:]
                    hint = suggest(name, names) if unknown else "It needs a group to train on."
                    raise InputError(f"'{name}' cannot be held out. {hint}", "test_group")
            held = np.isin(np.asarray(group), list(map(names.index, self.test_group)))
        if self.test_group or self.test_where:
            return held
        # Split by position alone, so that no label decides which rows are trained on.
        tested = np.random.default_rng(SPLIT_SEED).permutation(len(held)) < self.test_share * len(
            held
        )
        return by_unit(torch.from_numpy(tested), self._units([sheet])[0]).numpy()

    def _units(self, sheets: list[Sheet]) -> list[Tensor | None]:
        """A number for each row, which those that belong `together` share. A gap joins none."""
        if not self.together:
            return [None] * len(sheets)
        cells = pd.concat(sheet.column(self.together, "together") for sheet in sheets)
        codes, values = normalise_categories(cells, self.decimal).factorize()
        gaps = np.isin(values, ["", *missing_among(set(values))])[codes]
        units = torch.from_numpy(np.where(gaps, -1 - np.arange(len(codes)), codes))
        return list(units.split([len(sheet.cells) for sheet in sheets]))

    def read(self) -> Splits:
        sheets = self.sheets()
        for key in ("group", "inputs", "drop", "categorical"):
            for name in getattr(self, key) or ():
                sheets[0].column(name, key)
        class_names, labels = self._labels(sheets)
        group_names, groups = self._groups(sheets)
        new = self._unlabelled(sheets[0])
        input_names, inputs, scaling = self._inputs(sheets, new, labels[0])
        splits = [
            Split(x, y, torch.arange(len(y)), group, unit=unit)
            for x, y, group, unit in zip(inputs, labels, groups, self._units(sheets), strict=False)
        ]
        splits += map(Split.without_labels, inputs[len(sheets) :])
        if self.text:
            columns = [sheet.column(self.text, "text") for sheet in (*sheets, *new)]
            splits = list(map(_with_text, splits, encode_texts(columns, self.max_bytes)))
        train, *test = splits
        shared = (
            f"{sheets[0].left_out:,} training rows of {self.title()} are left out, because a test "
            f"row has the same '{self.together}'."
        )
        return Splits(
            self.title(),
            class_names,
            train,
            test[0] if test else train[:0],
            group_names,
            input_names,
            shifted=bool(self.test_where),
            scaling=scaling,
            origins={name: sheet.lines for name, sheet in zip(SPLITS, sheets, strict=False)},
            maybe_seen=not self.test,
            label_name=plain(self.label or ""),
            spellings=sheets[0].spellings,
            notes=(shared,) if sheets[0].left_out else (),
            unlabelled=self._with_groups(new[0], test[-1]) if new else None,
        )

    def _with_groups(self, sheet: Sheet, inputs: Split) -> Splits:
        """Unlabelled rows, with groups of their own if they have the columns."""
        columns = set(map(plain, self.group_columns))
        known = plain(self.label) not in columns and columns <= set(sheet.names)
        names, group = list[str](), None
        with suppress(InputError):  # some rows have no group yet
            names, [group] = self._groups([sheet]) if known else ([], [None])
        if self.together and plain(self.together) in sheet.names:
            inputs = replace(inputs, unit=self._units([sheet])[0])
        return Splits.of_inputs(sheet.path.name, replace(inputs, group=group), names)

    def _labels(self, sheets: list[Sheet]) -> tuple[list[str], list[Tensor]]:
        if not self.label:
            return [], [torch.zeros(len(sheets[0].cells), dtype=torch.long)]
        if self.continuous:  # a model predicts it by the second class's score
            return ["0", "1"], continuous_labels(self.label, sheets, self.decimal, self.standardise)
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
        named = [self.by_group and FILE, self.label, self.together, *self.test_where]
        others = [*self.group, *self.drop, *filter(None, named)]
        left = [] if self.text else [name for name in sheet.names if name not in map(plain, others)]
        return list(dict.fromkeys(map(plain, [*filter(None, [self.text]), *(self.inputs or left)])))

    def _withheld(self, train: Sheet, y: Tensor, names: Iterable[str]) -> dict[str, str]:
        """Those of these columns that would give the class away, each with the reason."""
        found = {}
        for name in (name for name in names if name not in map(plain, self.inputs or ())):
            if NAMELESS.fullmatch(name):
                found[name] = (
                    f'has no name, and may be row numbers. Name it, or set drop: ["{name}"].'
                )
            elif (
                self.label and not self.continuous and gives_class_away(name, train.cells[name], y)
            ):
                found[name] = (
                    "looks like row numbers or an identifier, and gives the class away. 'drop' it "
                    "or, if it is a real input, list it under 'inputs'."
                )
        return found

    def _inputs(
        self, labelled: list[Sheet], new: list[Sheet], y: Tensor
    ) -> tuple[list[str], list[Tensor], Tensor | None]:
        """Their names, their values by sheet, and their means and deviations if they were scaled.

        For fitted models alone, a cell that cannot be made a number is just not attacked.
        """
        sheets = [*labelled, *new]
        if not (wanted := self.input_columns(sheets[0])[bool(self.text) :]):
            if self.text:
                return [], [torch.zeros(len(sheet.cells), 0) for sheet in sheets], None
            raise InputError(f"{self.title()} has no column left to serve as an input.")
        withheld, strict = self._withheld(sheets[0], y, wanted), self._readers.numbers
        for name, why in withheld.items() if strict else ():
            raise InputError(f"{sheets[0].path}: the column '{name}' {why}")
        declared = {*map(plain, self.categorical), *sheets[0].categorical}
        scales: dict[str, tuple[float, float]] = {}

        def encode(name: str) -> tuple[list[str], list[Tensor]] | None:
            """Unlabelled rows have no say in what a column is."""
            values = []
            with suppress(*([] if strict else [InputError])):
                if name in declared or not looks_numeric(name, labelled, self.decimal):
                    return encode_categories(name, sheets, self.decimal)
                values = [numbers(name, sheet, self.decimal, strict) for sheet in labelled]
            if not values:
                return None
            values += [numbers(name, sheet, self.decimal, strict) for sheet in new]
            if self.standardise:
                scales[name] = standardise(values)
            return [name], values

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
        files = {name: self._frame(own) for name, own in self.by_group.items()}
        if files:
            whole = pd.concat(rows.assign(**{FILE: name}) for name, rows in files.items())
            each = {name: self._sheet(own) for name, own in self.by_group.items()}
            train = test = whole.set_axis(Sheet.stack(each, FILE).lines)
        else:
            assert self.path
            train = self._frame(self._file(self.path))
            test = self._frame(self._file(self.test)) if self.test else train
        train, test = train.loc[sheets[0].lines], test.loc[sheets[-1].lines]
        why = self._withheld(sheets[0], self._labels(sheets)[1][0], sheets[0].names)
        why |= dict.fromkeys({*sheets[0].names} - {*sheets[-1].names}, "the test file lacks.")
        for sheet in self._unlabelled(sheets[0]):
            why |= dict.fromkeys({*sheets[0].names} - {*sheet.names}, f"{sheet.path.name} lacks.")
        why[plain(self.label)] = "is the label."
        own = {plain(name): name for name in reversed(train.columns)}
        withheld = {name: why[plain(name)] for name in train.columns if plain(name) in why}
        columns = [
            own[name] for name in self.input_columns(sheets[0]) if name in own.keys() - why.keys()
        ]
        others = [test, *([self._frame(self._file(self.unlabelled))] if self.unlabelled else [])]
        test, *new = (each.rename(columns=lambda n: own.get(plain(n), n)) for each in others)
        for frame in new:
            check_padding(test, frame, columns)
        return Frames(train, train if self.holdout else test, columns, withheld, *new)

    def _frame(self, own: File) -> pd.DataFrame:
        """Indexed as its sheet is."""
        form = own.separator or self.separator, self.decimal, self.columns, self.skip_rows
        frame = read_frame(own.path, own.member, *form, [self.missing, own.missing])
        sheet = self._sheet(own)
        path, lines = sheet.path, sheet.lines
        if len(frame) != len(lines):  # a row of separators alone is no example
            frame = frame[frame.map(lambda cell: pd.notna(cell) and str(cell).strip()).any(axis=1)]
        if len(frame) != len(lines):
            raise InputError(
                f"pandas reads {len(frame):,} rows from {path}, and not {len(lines):,}."
            )
        return frame.set_axis(lines)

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


def _with_text(split: Split, text: Tensor) -> Split:
    if not split.x.shape[1]:
        return replace(split, x=text)
    whole = torch.cat([split.x.view(torch.int8), text], 1)  # a hash ignores padding at the end
    return replace(split, x=text, beside=split.x, hashes=hash_rows(whole))
