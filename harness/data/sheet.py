"""Reads a CSV or Parquet file as named text columns, keeping line numbers for errors."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.parquet as parquet

from harness.errors import InputError, first_line, require_file

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


def plain(name: object) -> str:
    """Normalise a column name, ignoring case and surrounding spaces."""
    return " ".join(str(name).split()).casefold()


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # stripped text under normalised names, indexed by line or row
    categorical: frozenset[str] = frozenset()  # columns that the file declares as categorical

    @classmethod
    def read(cls, path: Path, separator: str, names: Sequence[str] = (), comment: str = "") -> Self:
        """Read a file. Pass `names` for the columns if it has no header."""
        require_file(path, path.suffix)
        if path.suffix.lower() in (".parquet", ".pq"):
            return cls._from_parquet(path)
        rows = _csv_rows(path, separator, comment)
        header = names or rows.pop(next(iter(rows)))
        if header[0].lower().startswith("sep="):
            raise InputError(f"{path} starts with '{header[0]}'. Remove it, and set 'separator'.")
        if len(header) == 1 and (others := [s for s in SEPARATORS if s in header[0]]):
            raise InputError(
                f"{path} has one column, '{header[0]:.60}'. If {SEPARATORS[others[0]]} divide "
                f"its columns, set separator: {json.dumps(others[0])}."
            )
        for line, row in rows.items():
            if row == header:
                raise InputError(f"{path}:{line} repeats the header. Remove that line.")
            if len(row) != len(header):
                raise InputError(
                    f"{path}:{line} has {len(row)} cells, and the table {len(header)} columns. "
                    "Check the 'separator', quote any cell that contains it, and remove any title."
                )
        return cls(path, _named(path, pd.DataFrame(rows.values(), list(rows), dtype=str), header))

    @classmethod
    def _from_parquet(cls, path: Path) -> Self:
        try:
            frame = pd.read_parquet(path)
            # Numeric categories load as plain numbers, but the file's metadata marks them.
            saved = (parquet.read_schema(path).pandas_metadata or {}).get("columns", [])
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a Parquet file ({first_line(error)}).") from error
        frame = frame.reset_index(drop=not any(frame.index.names))  # a named index is a column
        for name, column in frame.loc[:, frame.dtypes == np.dtype(object)].items():
            if column.map(lambda cell: isinstance(cell, bytes | dict | np.ndarray)).any():
                raise InputError(f"{path}: column '{name}' is nested or binary. Save it flat.")
        # Convert to Python objects, whose text keeps every digit.
        text = frame.astype(object).where(frame.notna(), "").map(lambda cell: str(cell).strip())
        text.index += 1
        names = [column["name"] for column in saved if column["pandas_type"] == "categorical"]
        categorical = frozenset(map(plain, [*names, *frame.select_dtypes("category").columns]))
        return cls(path, _named(path, text, list(frame.columns)), categorical)

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def column(self, name: str, *at: str | int) -> "pd.Series[str]":
        if plain(name) not in self.cells:
            raise InputError(
                f"{self.path} has no column '{name}'. Its columns are: {', '.join(self.names)}.",
                *at,
            )
        return self.cells[plain(name)]

    def error(self, name: str, bad: "pd.Series[bool]", message: str) -> InputError:
        """Build an error that points to the first bad cell in a column."""
        line, cell = next(iter(self.column(name)[bad].items()))
        shown = f"holds '{cell:.40}'" if cell else "is empty"
        return InputError(f"{self.path}:{line}: column '{name}' {shown}{message}")


def _csv_rows(path: Path, separator: str, comment: str) -> dict[int, list[str]]:
    """Read the non-blank rows, keyed by line number."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        # Strict, or a stray quote would swallow the lines after it.
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        except csv.Error as error:
            raise InputError(
                f"{path}:{reader.line_num} is not CSV ({error}). Check its quotes and 'separator'."
            ) from error
    filled = ((line, row) for line, row in lines if any(row))
    rows = {line: row for line, row in filled if not (comment and row[0].startswith(comment))}
    if not rows:
        raise InputError(f"{path} is empty.")
    return rows


def _named(path: Path, cells: pd.DataFrame, header: Sequence[object]) -> pd.DataFrame:
    if cells.empty:
        raise InputError(f"{path} has a header and no rows.")
    names = pd.Index(map(plain, header))
    # Spreadsheets also save empty columns that were once edited.
    kept = (names != "") | (cells != "").any().to_numpy()
    cells = cells.set_axis(names, axis=1).loc[:, kept]
    if len(twice := cells.columns[cells.columns.duplicated()]):
        raise InputError(f"{path} has two columns named '{twice[0]}'. Rename one.")
    return cells
