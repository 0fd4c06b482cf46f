"""All the witnesses of a row, as a table and as a file."""

import json
import textwrap
from collections.abc import Sequence
from contextlib import suppress

from harness.errors import InputError
from harness.results.records import Entry, Point, Report
from harness.results.row import Row

LARGEST_FILE = 20_000_000  # characters; the Parquet files of the records have any size
LONGEST_WITNESS = 400  # characters of a vector or a matrix; the record has all of it


def witness_table(points: Sequence[Point], budget_label: str) -> Report | None:
    """Tabulates the witnesses by budget. Named numbers, such as weights, get a column each."""

    def short(value: object) -> Entry:
        if not isinstance(value, list | dict):
            return value if isinstance(value, int | float) else str(value)
        rounded = json.loads(
            json.dumps(value), parse_float=lambda text: float(f"{float(text):.3g}")
        )
        return textwrap.shorten(json.dumps(rounded), LONGEST_WITNESS, placeholder=" …")

    rows = []
    for point in (point for point in points if point.witness):
        row: dict[str, Entry] = {} if point.budget is None else {budget_label: point.budget}
        for name, value in (point.witness or {}).items():
            if isinstance(value, dict) and value:
                row |= {f"{name}: {key}": short(item) for key, item in value.items()}
            else:
                row[name] = short(value)
        rows.append(row)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [list(map(row.get, columns)) for row in rows]
    return Report(title="Witnesses", columns=columns, rows=cells) if rows else None


def witness_list(row: Row) -> Report | None:
    """Lists every example for which a witness was found, the cheapest first."""
    lines: list[list[Entry]] = []
    refuted = row.status == "refuted"
    for record, table in zip(row.records, row.outcomes, strict=True):
        if table is not None:
            found = table.dropna(subset="attacked_radius").sort_values(["attacked_radius", "index"])
            lines += [
                [str(index), record.seed, "right" if right else "wrong", radius, cost, attack]
                + ["refutes it" * (radius is not None and cost <= radius)] * refuted
                for index, right, radius, cost, attack in found.astype(object)
                .where(found.notna(), None)
                .itertuples(index=False)
            ]
    label = row.board.threat.budget_label
    columns = ["test example", "seed", "answer", f"certified ({label})", f"witness ({label})"]
    title = f"All {len(lines):,} witnesses"
    columns += ["attack", "certificate"][: 1 + refuted]
    return Report(title=title, columns=columns, rows=lines) if lines else None


def witness_file(row: Row) -> str:
    """Every witness in full, as JSON. It is empty if the folder has none of them."""
    found = [
        json.dumps({"seed": record.seed, "budget": point.budget, "witness": point.witness})
        for record in row.records
        for point in record.summary.points
        if point.witness
    ]
    for record in row.records if row.has_witnesses_by_example else ():
        store, key = row.results.place(record)
        with suppress(InputError, KeyError, ValueError):  # packed records keep none
            table = store.examples(key).dropna(subset="witness")
            if table["witness"].str.len().sum() * len(row.records) > LARGEST_FILE:
                return ""
            found += [
                json.dumps({"seed": record.seed, "index": index, "witness": json.loads(witness)})
                for index, witness in zip(table["index"].tolist(), table["witness"], strict=True)
            ]
    return "[\n" + ",\n".join(found) + "\n]\n" if found else ""
