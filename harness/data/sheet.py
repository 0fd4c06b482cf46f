"""Reads a CSV or Parquet file as named text columns, keeping line numbers for errors."""

import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from harness.data.archive import unpacked
from harness.data.csv_file import read_csv
from harness.errors import InputError, first_line
from harness.utils.names import category, plain as plain

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
TITLE_LINES = 10  # below a title, among which the header is looked for


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # stripped text under normalised names, indexed by line or row
    categorical: frozenset[str] = frozenset()  # columns that the file declares as categorical
    repeated: frozenset[str] = frozenset()  # names that several different columns have
    spellings: Mapping[str, str] = field(default_factory=dict)  # of the names, in the file
    left_out: int = 0  # rows, because they belong with those of another sheet

    @classmethod
    def read(
        cls,
        path: Path,
        separator: str,
        names: Sequence[str] = (),
        skip: int = 0,
        member: str | None = None,
    ) -> Self:
        """Read a file, after its first `skip` lines. Pass `names` if it has no header."""
        path, content = unpacked(path, member)
        if is_parquet(path):
            return cls._from_parquet(path, content)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8.")
        cells, ragged = read_csv(path, content, separator, skip, len(names))
        header = list(names)
        if not names:
            header, cells = cells.iloc[0].tolist(), cells.iloc[1:]
            if header[0].lower().startswith("sep="):
                raise InputError(
                    f"{path} starts with '{header[0]}'. Set 'separator' and skip_rows: 1."
                )
            start = cells.head(TITLE_LINES).ne("").sum(axis=1)
            _check_for_title(path, header, dict(zip(start.index, start, strict=True)) | ragged)
        if len(header) == 1 and (others := [s for s in SEPARATORS if s in header[0]]):
            raise InputError(
                f"{path} has one column, '{header[0]:.60}'. If {SEPARATORS[others[0]]} divide "
                f"its columns, set separator: {json.dumps(others[0])}."
            )
        for line, count in ragged.items():
            raise InputError(
                f"{path}:{line} has {count} cells, and the table {len(header)} columns. "
                "Check the 'separator', and quote any cell that contains it. 'skip_rows' "
                "passes over a title."
            )
        if (repeats := cells[cells[0] == header[0]].eq(header).all(axis=1)).any():
            raise InputError(f"{path}:{repeats.idxmax()} repeats the header. Remove that line.")
        return cls._named(path, cells, header)

    @classmethod
    def _from_parquet(cls, path: Path, content: bytes) -> Self:
        try:
            frame = pd.read_parquet(BytesIO(content))
            # Numeric categories load as plain numbers, but the file's metadata marks them.
            saved = (parquet.read_schema(BytesIO(content)).pandas_metadata or {}).get("columns", [])
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a Parquet file ({first_line(error)}).") from error
        frame = frame.reset_index(drop=not any(frame.index.names))  # a named index is a column
        for name, column in frame.loc[:, frame.dtypes == np.dtype(object)].items():
            if column.map(lambda cell: isinstance(cell, bytes | dict | np.ndarray)).any():
                raise InputError(f"{path}: column '{name}' is nested or binary. Save it flat.")
        text = pd.DataFrame({at: _as_text(frame.iloc[:, at]) for at in range(frame.shape[1])})
        text.index += 1
        names = [column["name"] for column in saved if column["pandas_type"] == "categorical"]
        categorical = frozenset(map(plain, [*names, *frame.select_dtypes("category").columns]))
        return replace(cls._named(path, text, list(frame.columns)), categorical=categorical)

    @classmethod
    def _named(cls, path: Path, cells: pd.DataFrame, header: Sequence[object]) -> Self:
        if cells.empty:
            raise InputError(f"{path} has a header and no rows.")
        columns, repeated = dict[str, "pd.Series[str]"](), set[str]()
        for place, name in enumerate(map(plain, header)):
            column = cells.iloc[:, place]
            # Spreadsheets also save empty columns that were once edited.
            if (name or (column != "").any()) and not columns.setdefault(name, column).equals(
                column
            ):
                repeated.add(name)
        spellings = {plain(name): str(name).strip() for name in header}
        cells = pd.DataFrame(columns, copy=False)
        return cls(path, cells, repeated=frozenset(repeated), spellings=spellings)

    @classmethod
    def stack(cls, sheets: Mapping[str, Self], column: str) -> Self:
        """Joins files with the same columns, and adds one that says which file a row is from."""
        first, parts = next(iter(sheets.values())), []
        distinct = len({sheet.path.name for sheet in sheets.values()}) == len(sheets)
        if column in first.names:
            raise InputError(f"{first.path} has a column '{column}' already. Rename it.")
        for name, sheet in sheets.items():
            if odd := set(sheet.names) ^ set(first.names):
                raise InputError(f"only one of {first.path} and {sheet.path} has '{min(odd)}'.")
            file = sheet.path.name if distinct else f"{name}/{sheet.path.name}"
            lines = [f"{file}:{line}" for line in sheet.cells.index]
            parts.append(sheet.cells.assign(**{column: name}).set_axis(lines))
        categorical, repeated = (
            frozenset[str]().union(*(getattr(sheet, key) for sheet in sheets.values()))
            for key in ("categorical", "repeated")
        )
        return cls(first.path.parent, pd.concat(parts), categorical, repeated, first.spellings)

    def blank(self, markers: Mapping[str, Sequence[str]], decimal: str) -> Self:
        """Empties the cells that hold a marker for their column, or one for all columns ("*")."""
        cells = self.cells.copy(deep=False)
        for name, own in markers.items():
            wanted = {
                category(marker.replace(".", decimal) if marker != "." else marker, decimal)
                for marker in own
            }
            for each in self.names if name == "*" else [plain(self.column(name, "missing").name)]:
                found = [cell for cell in cells[each].unique() if category(cell, decimal) in wanted]
                cells[each] = cells[each].mask(cells[each].isin(found), "")
        return replace(self, cells=cells)

    @property
    def lines(self) -> "pd.Index[Any]":
        return self.cells.index

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def where(self, rows: NDArray[np.bool_]) -> Self:
        """Keep these rows. Arrow filters a column much faster than pandas selects from a frame."""
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            kept = pool.map(lambda column: column.array[rows], [self.cells[n] for n in self.names])
        columns = dict(zip(self.names, kept, strict=True))
        return replace(
            self, cells=pd.DataFrame(columns, self.lines.take(np.flatnonzero(rows)), copy=False)
        )

    def column(self, name: str, *at: str | int) -> "pd.Series[str]":
        if plain(name) not in self.cells:
            headless = any(re.fullmatch(r"-?[0-9]*\.?[0-9]+", each) for each in self.names)
            raise InputError(
                f"{self.path} has no column '{name}'. Its columns are: {', '.join(self.names)}."
                + (" If it has no header, name its 'columns'." if headless else ""),
                *at,
            )
        if plain(name) in self.repeated and at != ("drop",):
            raise InputError(f"{self.path} has two columns named '{plain(name)}'. Rename one.", *at)
        return self.cells[plain(name)]

    def error(self, name: str, bad: "pd.Series[bool]", message: str) -> InputError:
        """Build an error that points to the first bad cell in a column."""
        line, cell = next(iter(self.column(name)[bad].items()))
        where = line if isinstance(line, str) else f"{self.path}:{line}"
        shown = f"holds '{cell:.40}'" if cell else "is empty"
        return InputError(f"{where}: column '{name}' {shown}{message}")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _as_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """Write each value with all of its digits, and a missing one as an empty cell."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        codes, distinct = column.factorize()
        texts = pa.array([*(str(cell).strip() for cell in distinct), ""], pa.large_string())
        return pd.Series(pd.arrays.ArrowStringArray(texts.take(codes % len(texts))))
    if column.dtype.kind not in "iuf":
        return column.astype(object).where(column.notna(), "").map(lambda cell: str(cell).strip())
    values = column.astype(float) if column.dtype.kind == "f" else column
    written = pa.array(values).cast(pa.large_string()).fill_null("")
    text: pd.Series[str] = pd.Series(pd.arrays.ArrowStringArray(written))
    # Arrow uses an exponent for other sizes than Python does, which would rename a category.
    sizes = values.astype(float).abs()
    unusual = (sizes >= 1e9) | sizes.between(0, 1e-4, inclusive="neither")
    text[unusual] = values[unusual].astype(object).map(str)
    return text


def _check_for_title(path: Path, header: Sequence[object], filled: Mapping[int, int]) -> None:
    """A first line that fills under half as many cells as a later one is no header."""
    named = [str(name) for name in header if name != ""]
    for line in sorted(filled)[:TITLE_LINES]:
        if filled[line] > 2 * len(named):
            raise InputError(
                f"{path} seems to start with a title, '{' '.join(named):.40}'. If line "
                f"{line} is its header, set skip_rows: {line - 1}."
            )
