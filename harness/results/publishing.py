"""What may leave a user's machine. `pack` and `submit` write only what is listed here."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any

import pandas as pd

from harness.results.records import Board, Exhibit, Record, Report, Summary

# Fields that go as they are. One that is named nowhere in this file stays behind.
BOARD = {
    *("format_version", "name", "description", "demonstration", "dataset", "features"),
    *("class_names", "n_train", "n", "n_available", "examples", "alpha", "seeds", "threat"),
    *("floor", "jobs", "imported", "references", "trusted_accuracy"),
}
RECORD = {
    *("format_version", "key", "method", "seed", "about", "citation", "paper", "source", "role"),
    *("claims", "uses", "audit", "seconds", "tested", "open_data"),
}
VERDICT = {"status", "basis", "refits", "unaudited", "detectable", "failed_attacks"}
SUMMARY = {
    *("n_audited", "stopped_early", "figures", "official", "radii", "diagnostics", "attacks"),
    *("utility", "coverage"),
}
PROVENANCE = {
    *("finished", "harness", "commit", "python", "torch", "numpy", "scipy", "hardware"),
    *("rounding", "features", "data", "source", "log"),
}
PATH = re.compile(
    r"([/~]|\.\.?/|[A-Za-z]:[\\/]).+"
    r"|.+\.(ckpt|csv|json|np[yz]|parquet|pth?|py|safetensors|skops|tsv|txt|ubj|ya?ml)(:\w+)?"
)


def published_board(board: Board) -> Board:
    variants = [v.model_copy(update={"config": without_folders(v.config)}) for v in board.variants]
    return Board(
        **board.model_dump(include=BOARD),
        notes=list(dict.fromkeys(board.published_as.get(note, note) for note in board.notes)),
        variants=variants,
        reports=list(map(_report, board.reports)),
    )


def published_record(record: Record) -> Record:
    verdict, selection = record.verdict, record.selection
    provenance = {
        key: _command(value) if key == "command" else value
        for key, value in record.provenance.items()
        if key in PROVENANCE or key == "command"
    }
    return Record.model_validate(
        record.model_dump(include=RECORD)
        | {
            "params": without_folders(record.params),
            "written": without_folders(record.written),
            "verdict": verdict.model_dump(include=VERDICT)
            | {"message": verdict.published_as or verdict.message},
            "summary": _summary(record.summary, record.open_data),
            "selection": selection and without_folders(selection.model_dump()),
            "provenance": provenance,
        }
    )


def published_examples(record: Record, table: pd.DataFrame) -> pd.DataFrame:
    """A witness is made from the examples, and an attack's error may quote them."""
    table = table.copy()
    if "witness" in table and not record.open_data:
        table["witness"] = pd.Series(None, table.index, dtype="string")
    if "finding" in table:
        found = table["finding"].dropna()
        table.loc[found.index, "finding"] = [
            json.dumps(json.loads(f) | {"errors": {}}) for f in found
        ]
    return table


def _summary(summary: Summary, open_data: bool) -> Summary:
    hidden = set() if open_data else {"witness"}
    return Summary(
        **summary.model_dump(include=SUMMARY),
        **{
            name: [point.model_dump(exclude=hidden) for point in getattr(summary, name)]
            for name in ("points", "curve")
        },
        reports=list(map(_report, summary.reports)),
        influences=summary.influences if open_data else [],  # they tell each example's group
        exhibits=[_exhibit(each, open_data) for each in summary.exhibits],
        examples=[_exhibit(each, open_data) for each in summary.examples if open_data],
    )


def _exhibit(exhibit: Exhibit, open_data: bool) -> Exhibit:
    """Even of open data, the pixels, texts and cells are not ours to publish."""
    words = Exhibit(**exhibit.model_dump(include={"title", "caption", "refutes", "index"}))
    if open_data:
        words.pictures = [picture for picture in exhibit.pictures if not picture.of_the_data]
        words.table = exhibit.table and _report(exhibit.table)
    return words


def _report(report: Report) -> Report:
    kept = [place for place, name in enumerate(report.columns) if name not in report.data_columns]
    columns, rows = [report.columns[p] for p in kept], [[r[p] for p in kept] for r in report.rows]
    return report.model_copy(update={"columns": columns, "rows": rows, "data_columns": []})


def without_folders(value: Any) -> Any:
    """Reduces each text that is a path to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_folders, value))
    is_path = isinstance(value, str) and PATH.fullmatch(value)
    return PureWindowsPath(value).name if is_path else value  # which knows both separators


def _command(command: str) -> str:
    def word(text: str) -> str:
        key, _, value = text.partition("=")
        with suppress(ValueError):  # an override with a path in it is written as JSON
            if "/" in json.dumps(parsed := json.loads(value)):
                short = re.sub(r'"[^"]*/([^"]*")', r'"\1', json.dumps(parsed))
                return f"{key}={short}"
        return f"{key}={without_folders(value)}" if value else str(without_folders(text))

    return shlex.join(map(word, shlex.split(command)))
