"""A results folder: `records/SUITE/board.json`, and a .json and a .parquet per job beside it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pandas as pd
from pydantic import BaseModel

from harness.errors import InputError, first_line
from harness.files import replacing, slug, write_text
from harness.records import FORMAT_VERSION, Board, Record

Stored = TypeVar("Stored", bound=BaseModel)


class Shelf:
    """The files of one suite. Records that the board no longer lists stay, as its cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save_board(self, board: Board) -> None:
        write_text(self.folder / "board.json", board.model_dump_json(indent=1))

    def save(self, record: Record, examples: pd.DataFrame | None = None) -> None:
        if examples is not None:
            with replacing(self.folder / f"{record.key}.parquet") as draft:
                examples.to_parquet(draft, index=False)
        # Last, so that a record which exists has its examples.
        write_text(self.folder / f"{record.key}.json", record.model_dump_json())

    def board(self) -> Board | None:
        path = self.folder / "board.json"
        return _read(Board, path) if path.exists() else None

    def record(self, key: str) -> Record | None:
        path = self.folder / f"{key}.json"
        return _read(Record, path) if path.exists() else None

    def examples(self, key: str) -> pd.DataFrame:
        path = self.folder / f"{key}.parquet"
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise _damaged(path, error) from error


@dataclass(frozen=True)
class Results:
    board: Board
    records: list[Record]  # of the jobs that have finished, then those imported
    shelf: Shelf

    def contests(self) -> list["Results"]:
        """These results by data set: only rows on the same data are ranked together."""
        records = {record.key: record for record in self.records}
        return [
            Results(
                self.board.model_copy(
                    update=dict(variant) | {"dataset": variant.label, "variants": []}
                ),
                [records[key] for key in variant.jobs if key in records],
                self.shelf,
            )
            for variant in self.board.variants
        ] or [self]


def shelf_for(out: Path, suite: str) -> Shelf:
    return Shelf(out / "records" / slug(suite))


def open_shelf(shelf: Shelf) -> Results:
    board = _read(Board, shelf.folder / "board.json")
    records = map(shelf.record, [*board.jobs, *board.imported])
    return Results(board, list(filter(None, records)), shelf)


def open_results(out: Path) -> list[Results]:
    boards = sorted(out.glob("records/*/board.json"))
    if not boards:
        raise InputError(f"{out} holds no results. Name the folder that `harness run` wrote to.")
    return [open_shelf(Shelf(path.parent)) for path in boards]


def _read(schema: type[Stored], path: Path) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) <= FORMAT_VERSION:
            return schema.model_validate(content)
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(path, error) from error
    raise InputError(f"{path} has format {version}, which is newer than this harness. Upgrade it.")


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({first_line(error)}). Run its suite again.")
