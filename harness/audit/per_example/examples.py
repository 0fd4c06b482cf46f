"""The test examples that fall first, and the training rows that the witnesses use most."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import torch

from harness.contracts.splits import Splits, as_float
from harness.data.texts import SHOWN, decode_texts, is_text
from harness.results.pictures import picture
from harness.results.records import Entry, Exhibit, Report

LISTED = 10
MOST_CELLS = 14
LARGEST_SIDE = 64  # pixels

TrainingRows = Callable[[dict[str, Any]], Sequence[int]]  # that a stored witness changes


def notable_examples(
    table: pd.DataFrame, data: Splits, rows_of: TrainingRows, unit: str
) -> list[Exhibit]:
    """`data` has the inputs as the user gave them, before any feature step."""
    found = [_least_robust(table, data, unit)]
    right, wrong = row_weights(table, rows_of)
    for weights, title, about in (
        (
            right,
            "Training rows that break right answers",
            "Witnesses against right answers change these most.",
        ),
        (
            wrong,
            "Training rows behind wrong answers",
            "Witnesses against wrong answers change these most. Check their labels.",
        ),
    ):
        listed = weights.most_common(LISTED)
        values: list[list[Entry]] = [[weight] for _, weight in listed]
        exhibit = _shown(data, "train", [row for row, _ in listed], ["weight"], values)
        caption = f"{about} Each audited example's witness shares a weight of 1 among its rows."
        found.append(exhibit.model_copy(update={"title": title, "caption": caption}))
    return [exhibit for exhibit in found if exhibit.table and exhibit.table.rows]


def row_weights(table: pd.DataFrame, rows_of: TrainingRows) -> tuple[Counter[int], Counter[int]]:
    """Each training row's share of the witnesses against right answers, and against wrong ones."""
    right, wrong = Counter[int](), Counter[int]()
    for example in table.dropna(subset="witness").to_dict("records"):
        rows = rows_of(json.loads(example["witness"]))
        weights: Any = right if example["prediction"] == example["label"] else wrong
        weights.update(dict.fromkeys(rows, 1 / max(len(rows), 1)))
    return right, wrong


def _least_robust(table: pd.DataFrame, data: Splits, unit: str) -> Exhibit:
    right = table[table["prediction"] == table["label"]]
    certified = right["certified_radius"].notna().any()
    order = "certified_radius" if certified else "attacked_radius"
    worst = right.dropna(subset=order).sort_values(order, kind="stable").head(LISTED)
    ends = worst[["certified_radius", "attacked_radius"]].to_numpy().tolist()
    values: list[list[Entry]] = [[None if pd.isna(end) else end for end in pair] for pair in ends]
    exhibit = _shown(data, "test", worst.index.tolist(), ["certified", "attacked"], values)
    which = "smallest certificates" if certified else "cheapest witnesses, among those audited"
    caption = f"Right answers with the {which} ({unit})."
    return exhibit.model_copy(
        update={"title": "The least robust test examples", "caption": caption}
    )


def _shown(
    data: Splits, name: str, rows: list[int], columns: list[str], values: list[list[Entry]]
) -> Exhibit:
    split = data.splits[name][torch.tensor(rows, dtype=torch.long)]
    origins = data.origins.get(name)
    names = [str(index if origins is None else origins[index]) for index in split.index.tolist()]
    first = (
        "example" if origins is None else "line" if data.input_names or is_text(split.x) else "file"
    )
    table = [
        [own, data.class_names[y], *more]
        for own, y, more in zip(names, split.y, values, strict=True)
    ]
    quoted, pictures = {}, []
    if is_text(split.x):
        quoted = {"how the text begins": decode_texts(split.x[:, :SHOWN])}
    elif data.input_names:
        quoted = {"cells": [_cells(row, data) for row in split.x]}
    elif split.x.ndim == 4 and split.x.shape[1] in (1, 3):
        step = -(-max(split.x.shape[2:]) // LARGEST_SIDE)
        small = as_float(split.x[:, :, ::step, ::step])
        pictures = [picture(own, x, of_the_data=True) for own, x in zip(names, small, strict=True)]
    for texts in quoted.values():
        table = [[*row, text] for row, text in zip(table, texts, strict=True)]
    header = [first, "label", *columns, *quoted]
    return Exhibit(
        pictures=pictures,
        table=Report(title="", columns=header, rows=table, data_columns=list(quoted)),
    )


def _cells(x: torch.Tensor, data: Splits) -> str:
    x = x if data.scaling is None else x * data.scaling[1] + data.scaling[0]
    cells = [
        name
        if "=" in name
        else f"{name}={'missing' if pd.isna(value) else f'{round(value, 9):.6g}'}"
        for name, value in zip(data.input_names, x.tolist(), strict=True)
        if value or "=" not in name
    ]
    return ", ".join(cells[:MOST_CELLS]) + (", …" if cells[MOST_CELLS:] else "")
