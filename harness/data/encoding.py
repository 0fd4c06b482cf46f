"""Converts a table's text columns to numbers. Ambiguous values are refused."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from harness.data.sheet import Sheet, plain
from harness.errors import InputError
from harness.utils.names import category

MOST_CATEGORIES = 1000
GAPS = ["", "#N/A", "#NA", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"]
NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
# A number with spreadsheet formatting, such as 1,5 or 1 200 or 12% or ($5).
DRESSED = r"[-+−(]?[$€£¥]? ?[-−]?[0-9][0-9.,' \u00a0\u202f]*([eE][-+]?[0-9]+)?[%$€£]?\)?"


def normalise_categories(column: "pd.Series[str]", decimal: str) -> "pd.Series[str]":
    """Give the values that look alike, or are the same number, one spelling."""
    codes, distinct = column.factorize()
    merged, names = pd.Index([category(value, decimal) for value in distinct]).factorize()
    return pd.Series(pd.Categorical.from_codes(merged[codes], pd.Index(names)), column.index)


def categories(name: str, columns: Sequence["pd.Series[str]"]) -> list[str]:
    """List the categories in sorted order, with numbers sorted by value."""
    found = pd.concat(c.drop_duplicates().astype(str) for c in columns).drop_duplicates()
    if len(found) > MOST_CATEGORIES:
        raise InputError(
            f"column '{name}' has {len(found):,} different values, such as '{found.iloc[0]:.40}', "
            f"and at most {MOST_CATEGORIES:,} can be categories. If it names rows, 'drop' it. "
            "If it is free text, name it as 'text'. If it is a label to regress on, set "
            "'continuous: true'."
        )
    spellings: dict[str, str] = {}
    for value in found:
        key = str(float(value)) if len(value) < 16 and re.fullmatch(NUMBER, value) else plain(value)
        if (other := spellings.setdefault(key, value)) != value:
            raise InputError(f"column '{name}' has both '{other}' and '{value}'. Keep one.")
    return sorted(found, key=float if found.str.fullmatch(NUMBER).all() else str)


def positions(column: "pd.Series[str]", names: list[str]) -> Tensor:
    """Return each value's index in `names`, or -1 if it is not there."""
    codes, distinct = column.factorize()
    return torch.tensor(pd.Index(names).get_indexer(pd.Index(distinct))[codes])


def encode_categories(
    name: str, sheets: Sequence[Sheet], decimal: str
) -> tuple[list[str], list[Tensor]]:
    """An input for each category of the first (training) sheet, and each row's number among them.

    An unseen category has -1. A third sheet is unlabelled, and may hold anything.
    """
    columns = [normalise_categories(sheet.column(name), decimal) for sheet in sheets]
    seen = set(columns[0].unique())
    names = [value for value in categories(name, columns[:2]) if value in seen]
    for sheet, column in zip(sheets[1:2], columns[1:2], strict=True):
        if not column.isin(names).any():
            message = ", and no test row has a value that a training row has. Fix it, or 'drop' it."
            raise sheet.error(name, column.notna(), message)
    return [f"{name}={value}" for value in names], [positions(column, names) for column in columns]


def lay_out(columns: Sequence[tuple[int, Tensor]]) -> Tensor:
    """Joins columns, each with its width. One of whole numbers holds codes, and becomes one-hot."""
    x = torch.from_numpy(np.zeros((len(columns[0][1]), sum(width for width, _ in columns))))
    for block, (_, values) in zip(x.split([w for w, _ in columns], 1), columns, strict=True):
        if values.is_floating_point():
            block.copy_(values)
        else:
            block[values >= 0, values[values >= 0]] = 1
    return x


def looks_numeric(name: str, sheets: Sequence[Sheet], decimal: str) -> bool:
    """Tell whether all cells have a digit (44 kg, 12:30), or any is a number (the rest: typos)."""
    if re.fullmatch(NUMBER, sheets[0].column(name).iloc[0].replace(decimal, ".")):
        return True
    values = pd.concat(sheet.column(name) for sheet in sheets).drop_duplicates().astype(object)
    digits = values[~values.isin(GAPS)].str.contains("[0-9]")
    number = values.str.replace(decimal, ".").str.fullmatch(f"{NUMBER}|{DRESSED}")
    return bool(number.any() or (digits.any() and digits.all()))


def numbers(name: str, sheet: Sheet, decimal: str, strict: bool) -> Tensor:
    """A cell that pandas would take as missing becomes NaN. Unless `strict`, so does any word."""
    column = sheet.column(name)
    if decimal != ".":  # then 1.200 is no number
        column = column.str.replace(".", "x").str.replace(decimal, ".")
    try:
        values = np.require(pa.array(column).cast(pa.float64()), requirements="W")
    except pa.ArrowInvalid:  # it does not say where
        values = np.array(column.where(column.str.fullmatch(NUMBER), "nan").astype(float))
    bad = ~np.isfinite(values)
    if not (strict or bad.all()):
        values[bad] = math.nan
    elif bad.any() and (words := ~sheet.column(name).isin(GAPS) & bad).any():
        raise sheet.error(
            name,
            words,
            f", where a plain number such as 1234{decimal}5 is expected. Fix or remove that row, "
            "declare it as 'missing', set 'decimal', or list the column under 'categorical' or "
            "'drop'.",
        )
    return torch.from_numpy(values)[:, None]


def continuous_labels(
    name: str, sheets: Sequence[Sheet], decimal: str, scale: bool
) -> list[Tensor]:
    values = [numbers(name, sheet, decimal, strict=True) for sheet in sheets]
    for sheet, own in zip(sheets, values, strict=True):
        if (gaps := own[:, 0].isnan()).any():
            bad = pd.Series(gaps.numpy(), sheet.lines)
            raise sheet.error(name, bad, ". Every row needs a label: fill it, or remove the row.")
    if scale:
        standardise(values)
    return [own[:, 0] for own in values]


def standardise(column: Sequence[Tensor]) -> tuple[float, float]:
    """Scales a column's splits in place by the first, and returns its mean and deviation."""
    # NumPy adds in one order on any processor, so the data's digest is the same on all.
    known = column[0].numpy()[:, 0]
    known = known[~gaps] if (gaps := np.isnan(known)).any() else known
    mean, deviation = (float(known.mean()), float(known.std())) if len(known) else (0.0, 0.0)
    # A column that is constant but for rounding would blow any other value up.
    deviation = deviation if deviation > 1e-7 * abs(mean) else 1
    for values in (split.numpy() for split in column):
        values -= mean
        values /= deviation
    return mean, deviation
