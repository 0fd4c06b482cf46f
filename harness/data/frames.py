"""Gives a table's splits their `Cells`: the frame that pandas would give a model without us."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from harness.contracts.cells import Cells
from harness.contracts.splits import Splits
from harness.data.archive import unpacked
from harness.data.sheet import is_parquet
from harness.data.texts import is_text
from harness.errors import InputError, first_line
from harness.utils.names import category, plain
from harness.utils.row_hashes import hash_rows

NUDGE = 2.0**-44  # of a number's size: it tells rows apart, and no threat model can notice it


@dataclass(frozen=True)
class Frames:
    """A row for each example of the official splits. The rest is as in `Cells`."""

    train: pd.DataFrame
    test: pd.DataFrame
    columns: list[str]
    withheld: dict[str, str]
    unlabelled: pd.DataFrame | None = None


def read_frame(
    path: Path,
    member: str | None,
    separator: str,
    decimal: str,
    names: Sequence[str],
    skip: int,
    markers: Sequence[Mapping[str, Sequence[str]]],
) -> pd.DataFrame:
    """Reads a file with pandas' defaults, except for what the suite declares."""

    def of(name: object) -> list[str]:
        own = (m for each in markers for key, m in each.items() if plain(key) in ("*", plain(name)))
        return [marker for some in own for marker in some]

    path, content = unpacked(path, member)
    if is_parquet(path):
        frame = pd.read_parquet(BytesIO(content))
        frame = frame.reset_index(drop=not any(frame.index.names))
        for name in filter(of, frame):
            texts = frame[name].map(lambda cell: category(str(cell)))
            frame[name] = frame[name].mask(texts.isin(list(map(category, of(name)))))
        return frame
    options: dict[str, Any] = {"decimal": decimal, "names": names or None, "skiprows": skip}
    options |= {"sep": r"\s+" if separator == " " else separator, "low_memory": False}
    try:
        header = pd.read_csv(BytesIO(content), nrows=0, **options).columns
        # A cell may follow ", ".
        gaps = {name: [*of(name), *(f" {marker}" for marker in of(name))] for name in header}
        return pd.DataFrame(pd.read_csv(BytesIO(content), na_values=gaps, **options))
    except ValueError as error:
        raise InputError(f"pandas cannot read {path} ({first_line(error)}).") from error


def check_padding(known: pd.DataFrame, new: pd.DataFrame, columns: Sequence[str]) -> None:
    """Our numbers ignore spaces around a cell, so they would hide that a model gets other words."""
    for name in columns:
        seen = set(known[name].unique())
        for cell in new[name].unique():
            if isinstance(cell, str) and cell not in seen and cell.strip() in seen:
                raise InputError(
                    f"the unlabelled rows have '{cell:.40}' as their '{name}', which the model "
                    f"would not take for '{cell.strip():.40}'. Remove the spaces."
                )


def with_cells(data: Splits, frames: Frames) -> Splits:
    """Its numbers only stand for the cells, so gaps among them are filled, and texts left out."""
    splits, text = data.splits, is_text(data.test.x) and data.test.beside is None
    files = {"test": "test", "target": "test", **data.drawn_from}
    parts = [
        getattr(frames, files.get(name, "train")).iloc[split.index.numpy()]
        for name, split in splits.items()
    ]
    frame = _stacked(parts).drop(columns=list(frames.withheld))
    numbers = (split.x if split.beside is None else split.beside for split in splits.values())
    x = torch.cat([own[:, :1] if text else own for own in numbers]).double()
    x = x.where(~x.isnan(), x[: len(data.train) or None].nanmedian(0).values.nan_to_num(0))
    cells = pd.Series(pd.util.hash_pandas_object(frame, index=False).factorize()[0])
    variant = cells.groupby(hash_rows(x).numpy()).rank(method="dense").to_numpy() - 1
    x[:, 0] += NUDGE * x[:, 0].abs().clamp(min=1) * torch.tensor(variant)
    units = x.new_ones(x.shape[1]) if data.scaling is None else data.scaling[1]
    inputs = zip(splits.items(), x.split(list(map(len, splits.values()))), strict=True)
    data = data.with_splits(
        {name: split.with_computed(own.clone()) for (name, split), own in inputs}
    )
    # Training rows are given in the types of the test file.
    types = {0: dict(parts[1].dtypes.items())}
    if data.drawn_from:
        types[len(frame) - len(parts[-1])] = dict(parts[-1].dtypes.items())
    return replace(data, cells=Cells(frame, x, units, frames.columns, text, frames.withheld, types))


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Where two files give a column different categories, those of the test file come first."""
    frame = pd.concat([part for part in parts if len(part)], ignore_index=True)
    for name, column in parts[1].items():
        if isinstance(column.dtype, pd.CategoricalDtype) and frame[name].dtype != column.dtype:
            others = frame[name].dropna()[lambda cells, own=column: ~cells.isin(own.cat.categories)]
            known = [*column.cat.categories, *others.unique()]
            frame[name] = pd.Categorical(frame[name], known, column.cat.ordered)
    return frame
