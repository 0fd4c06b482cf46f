"""All the witnesses of a row, as a table and as a file."""

import json
import textwrap
from collections.abc import Sequence
from contextlib import suppress

from harness.results.records import Entry, Point, Report
from harness.results.row import Row
from harness.results.witnesses import drawn, witnesses_of

LARGEST_FILE = 20_000_000  # characters; beyond it, only the witnesses that are drawn are offered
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
        if table is not None and table["attacked_radius"].count():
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


def witness_file(row: Row) -> tuple[str, int]:
    """The whole witnesses that its folder has, as JSON, and their number."""
    lines, board = list[str](), row.results.board.name
    for record in sorted(row.records, key=lambda record: record.verdict.status == "ok"):
        stored = row.results.witnesses(record)
        if sum(map(len, stored.values())) * len(row.records) > LARGEST_FILE:
            stored = drawn(record, stored)
        with suppress(ValueError):  # of a submission that is not verified
            found = witnesses_of(board, record, stored)
            lines += [json.dumps(each.model_dump(exclude_defaults=True)) for each in found]
    return "[\n" + ",\n".join(lines) + "\n]\n", len(lines)


def replay_command(run_command: str, file: str) -> str:
    """From the command that runs the row again, the one that replays its first witness."""
    run_command = run_command.removeprefix("harness run ").rpartition(" --only ")[0]
    return f"harness replay {run_command or 'SUITE'} {file}"
