"""Gives a fitted estimator the columns that it was fitted on, from a table's own cells."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_string_dtype
from torch import Tensor

from harness import Cells, plain
from harness.methods.estimators.boosters import with_categories

PROBED = 32  # rows
STEP = 0.01


class Columns:
    """From inputs, perhaps attacked, to a frame, an array or texts."""

    def __init__(
        self, estimator: Any, cells: Cells, input_names: Sequence[str], listed: Sequence[str] | None
    ) -> None:
        self.estimator, self.cells, own = estimator, cells, names_of(estimator)
        if listed and own and len(listed) != len(own):
            raise ValueError(f"columns has {len(listed)} names, and the model reads {len(own)}.")
        wanted = list(listed or own or _by_position(estimator, cells))
        found = [_column(name, wanted, cells, bool(listed)) for name in wanted]
        table = pd.DataFrame(dict(enumerate(found))).set_axis(own or wanted, axis=1)
        self.table = with_categories(estimator, table)
        self.narrower = {  # by first row and column: its type in its file, if not the frame's
            start: {
                place: kind
                for place, column in enumerate(found)
                if (kind := types.get(column.name)) in (np.int64, np.bool_)
                and self.table.dtypes.iloc[place] in (np.float64, np.object_)
            }
            for start, types in cells.file_types.items()
        }
        places = {spell(n): at for spell in (_spelled, str) for at, n in enumerate(input_names)}
        self.inputs: dict[int, int] = {}  # by column: the input that moves it
        for place, (name, column) in enumerate(zip(wanted, found, strict=True)):
            source = places.get(plain(column.name or name), places.get(_spelled(name)))
            kind = self.table.dtypes.iloc[place]
            if source is not None and (is_numeric_dtype(kind) or is_string_dtype(kind)):
                self.inputs[place] = source
        self.form = "frame" if own else "array"
        if not own and not hasattr(estimator, "n_features_in_"):  # a vectoriser, or the user's code
            self.form = "text" if cells.is_text else self._accepted_form()

    def __call__(self, x: Tensor) -> Any:
        rows, moves = self.cells.located(x)
        table = self._taken(rows)
        moved = {place: moves[:, source] for place, source in self.inputs.items()}
        moved = {p: own for p, own in moved.items() if own.any() and p in self._continuous}
        return self._formed(_moved(table, moved))

    def affine(self) -> tuple[np.ndarray, np.ndarray] | None:
        """(A, c), if its columns are A x + c on every row."""
        with suppress(TypeError, ValueError):  # words
            if (
                len(self.inputs) == self.table.shape[1]
                and np.isfinite(self.table.to_numpy(float)).all()
            ):
                matrix = np.diag(self.cells.units.numpy())[list(self.inputs.values())]
                return matrix, self.table.iloc[0].to_numpy(float) - matrix @ self.cells.x[0].numpy()
        return None

    def _taken(self, rows: Any) -> pd.DataFrame:
        table: pd.DataFrame = self.table.iloc[rows].reset_index(drop=True)
        start = max(start for start in self.narrower if start <= rows[0])
        for place, kind in self.narrower[start].items():
            with suppress(TypeError, ValueError):  # these rows have gaps or words
                if (narrow := table.iloc[:, place].astype(kind)).eq(table.iloc[:, place]).all():
                    table[table.columns[place]] = narrow
        return table

    def _formed(self, table: pd.DataFrame) -> Any:
        if self.form == "text":
            return table.iloc[:, 0]
        return table if self.form == "frame" else table.to_numpy()

    def _accepted_form(self) -> str:
        with suppress(Exception):  # the user's code
            self.estimator.predict(self.table.tail(1).to_numpy())
            return "array"
        return "frame"

    @cached_property
    def _continuous(self) -> set[int]:
        """The columns that it reads as numbers, and not as the codes of categories.

        A code that is moved makes it raise, or is the same unknown category in both directions.
        """
        table = self._taken(np.arange(len(self.table))[-PROBED:])
        names = "predict_proba", "decision_function", "predict"
        respond = next(getattr(self.estimator, n) for n in names if hasattr(self.estimator, n))

        def output(moves: dict[int, Any]) -> Any:
            return respond(self._formed(_moved(table, moves)))

        def is_number(place: int) -> bool:
            column = self.table.iloc[:, place].dropna()
            if is_numeric_dtype(column) and (column.astype(float) % 1 > 0).any():
                return True
            with suppress(TypeError, ValueError):
                up, down = output({place: STEP}), output({place: -STEP})
                return not np.array_equal(up, down) or np.array_equal(up, clean)
            return False

        clean = output({})
        return set(filter(is_number, self.inputs))


def names_of(estimator: Any) -> list[str]:
    names = list(getattr(estimator, "feature_names_in_", ()))
    return [] if all(name == f"Column_{p}" for p, name in enumerate(names)) else names  # LightGBM's


def unread_columns(
    estimator: Any, listed: Sequence[str] | None, columns: Sequence[str]
) -> list[str]:
    """Those of a table's columns that it is not given, if its own have names."""
    own = list(map(_spelled, listed or names_of(estimator)))
    unread = [
        column
        for column in columns
        if not any(f"{name}_".startswith(f"{_spelled(column)}_") for name in own)
    ]
    return unread if len(unread) < len(columns) else []


def _by_position(estimator: Any, cells: Cells) -> Sequence[str]:
    """An estimator without names gets the table's inputs, if they can be laid out in one way."""
    count = getattr(estimator, "n_features_in_", None)
    words = [name for name in cells.columns if not is_numeric_dtype(cells.frame[name])]
    if count and (words or count != len(cells.columns)):
        found = f"'{words[0]}' is not a number" if words else f"the table has {len(cells.columns)}"
        raise ValueError(
            f"it was fitted on {count} columns without names, which can be matched only by "
            f"position, and {found}. List them in its own order under 'columns', and write a dummy "
            "as column_value."
        )
    if count and list(cells.columns) != [name for name in cells.frame if name in cells.columns]:
        raise ValueError(
            "its columns have no names, and can be matched only by position, but the file and its "
            "'inputs' have different orders. List them in its own order under 'columns'."
        )
    return cells.columns


def _column(name: str, wanted: Sequence[str], cells: Cells, listed: bool) -> "pd.Series[Any]":
    """A dummy whose category the table lacks must be `listed`: it may be no dummy at all."""
    frame = cells.frame
    if name in frame:
        return frame[name]
    if len(alike := [own for own in frame if _spelled(own) == _spelled(name)]) == 1:
        return frame[alike[0]]
    for own, why in cells.withheld.items():
        if _spelled(own) == _spelled(name):
            raise ValueError(f"it reads the column '{own}', which {why}")
    spellings = set(map(_spelled, wanted))
    for own in sorted(frame.columns, key=lambda own: -len(str(own))):
        if _spelled(name).startswith(f"{_spelled(own)}_") and _spelled(own) not in spellings:
            codes, values = frame[own].factorize(use_na_sentinel=False)
            # A gap turns whole numbers into floats, and the model may have seen either.
            whole = [f"{own}_{value}".removesuffix(".0") for value in values]
            for spell in (str, lambda text: text.replace(" ", "_"), _spelled):  # strictest first
                for dummies in ([f"{own}_{value}" for value in values], whole):
                    if any(chosen := [spell(dummy) == spell(name) for dummy in dummies]):
                        return pd.Series(np.array(chosen)[codes])
            if listed and not is_numeric_dtype(frame[own]):
                return pd.Series(False, frame.index)
    raise ValueError(
        f"it was fitted on a column '{name}', which the table lacks. If that has another name "
        "there, or is the dummy of a category that no row has, list its columns under 'columns'."
    )


def _spelled(name: object) -> str:
    """As pandas.get_dummies and LightGBM write it."""
    return plain(name).replace("=", "_").replace(" ", "_")


def _moved(table: pd.DataFrame, moves: dict[int, Any]) -> pd.DataFrame:
    if not moves:
        return table
    columns = {place: table.iloc[:, place] for place in range(table.shape[1])}
    for place, move in moves.items():
        if is_numeric_dtype(column := columns[place]):
            columns[place] = column.astype(float) + move
        else:  # numbers that pandas left as text, because some cell is a word
            numbers = pd.to_numeric(column, errors="coerce") + move
            columns[place] = column.where(numbers.isna(), numbers.astype(str))
    return pd.DataFrame(columns).set_axis(table.columns, axis=1)
