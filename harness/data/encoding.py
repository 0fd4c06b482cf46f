"""A table's columns of text as numbers. What could be read in two ways is refused."""

import math
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from harness.data.sheet import Sheet, plain
from harness.errors import InputError

MOST_CATEGORIES = 1000
NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
# A number in a spreadsheet's dress, such as 1,5 or 1 200 or 12% or ($5).
DRESSED = r"[-+−(]?[$€£¥]? ?[-−]?[0-9][0-9.,' \u00a0\u202f]*([eE][-+]?[0-9]+)?[%$€£]?\)?"


def spelt(column: "pd.Series[str]", decimal: str) -> "pd.Series[str]":
    """Categories, where 1, +1 and 1.0 are one."""
    return column.str.replace(rf"^\+?(-?[0-9]+)([{decimal}]0+)?$", r"\1", regex=True)


def categories(name: str, columns: Sequence["pd.Series[str]"]) -> list[str]:
    """In order; numbers by their value."""
    found = pd.concat(columns).drop_duplicates()
    if len(found) > MOST_CATEGORIES:
        raise InputError(
            f"column '{name}' has {len(found):,} different values, such as '{found.iloc[0]:.40}', "
            f"and at most {MOST_CATEGORIES:,} can be categories. If it names rows, 'drop' it."
        )
    spellings: dict[str, str] = {}
    for value in found:
        if (other := spellings.setdefault(plain(value), value)) != value:
            raise InputError(f"column '{name}' has both '{other}' and '{value}'. Keep one.")
    return sorted(found, key=float if found.str.fullmatch(NUMBER).all() else str)


def positions(column: "pd.Series[str]", names: list[str]) -> Tensor:
    """-1 for a value that is not among the names."""
    return torch.tensor(pd.Index(names).get_indexer(pd.Index(column)))


def one_hot(name: str, sheets: Sequence[Sheet], decimal: str) -> tuple[list[str], list[Tensor]]:
    """An input per category of the training sheet, which is first. Another gives all zeros."""
    columns = [spelt(sheet.column(name), decimal) for sheet in sheets]
    seen = set(columns[0])
    names = [value for value in categories(name, columns) if value in seen]
    if not columns[-1].isin(names).any():
        complaint = ", and no test row has a value that a training row has. Mend it, or 'drop' it."
        raise sheets[-1].wrong(name, columns[-1].notna(), complaint)
    blocks = [positions(column, names)[:, None] == torch.arange(len(names)) for column in columns]
    return [f"{name}={value}" for value in names], [block.double() for block in blocks]


def looks_numeric(name: str, sheets: Sequence[Sheet], decimal: str) -> bool:
    """One number is enough: a column of numbers with a typo must not pass as categories.

    So is a digit in every cell, as in 44 kg, 12:30 or a date.
    """
    values = pd.concat(sheet.column(name) for sheet in sheets).drop_duplicates()
    digits = values[values != ""].str.contains("[0-9]")
    number = values.str.replace(decimal, ".").str.fullmatch(f"{NUMBER}|{DRESSED}")
    return bool(number.any() or (digits.any() and digits.all()))


def numbers(name: str, sheet: Sheet, decimal: str) -> Tensor:
    # Swapped, so that where the decimal mark is a comma, 1.200 is no number.
    column = sheet.column(name).str.translate(str.maketrans(f"{decimal}.", f".{decimal}"))
    values = column.where(column.str.fullmatch(NUMBER), "nan").astype(float)
    if (bad := ~(values.abs() < math.inf)).any():
        raise sheet.wrong(
            name,
            bad,
            f", where a plain number such as 1234{decimal}5 is expected. Mend or remove that row, "
            "set 'decimal', or list the column under 'categorical' or 'drop'.",
        )
    return torch.tensor(values.to_numpy())[:, None]
