"""A results folder: `records/SUITE/board.json`, and a .json and a .parquet per job beside it."""

import gzip
import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import pandas as pd
from pydantic import BaseModel

from harness.errors import InputError, first_line
from harness.results.migration import from_format_1
from harness.results.outcomes import outcomes_of, read_outcomes, write_outcomes
from harness.results.ranking import grid_keys
from harness.results.records import FORMAT_VERSION, Board, Record
from harness.utils.files import replacing, slug, write_text

Stored = TypeVar("Stored", bound=BaseModel)
Check = Literal["self-reported", "verified", "recomputed"]

PACK = "records.jsonl.gz"
OUTCOMES = "outcomes.parquet"
MANIFEST = "submission.json"


class RecordStore:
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
        return _read(Record, path) if path.exists() else self._packed.get(key)

    def reusable(self, key: str) -> tuple[Record, pd.DataFrame] | None:
        """The stored result, unless it is missing, damaged or failed: those are run again."""
        try:
            record = self.record(key)
            if record is None or record.verdict.status == "failed":
                return None
            return record, self.examples(key)
        except InputError:
            return None

    def remove_damaged(self, key: str) -> None:
        try:
            self.record(key)
        except InputError:
            (self.folder / f"{key}.json").unlink(missing_ok=True)

    def results(self, board: Board) -> "Results":
        records = map(self.record, dict.fromkeys([*board.jobs, *board.imported]))
        classes = {key: v.class_names for v in board.variants for key in v.jobs}

        def current(record: Record) -> Record:
            if record.format_version > 1:
                return record
            n_classes = len(classes.get(record.key, board.class_names))
            return from_format_1(record, board, n_classes, self.folder / f"{record.key}.parquet")

        return Results(board, [current(record) for record in records if record], self)

    def pack(
        self, records: Sequence[Record], outcomes: Mapping[str, pd.DataFrame | None] = {}
    ) -> None:
        """Writes the records to one small file for the site, and their outcomes to another."""
        lines = "".join(f"{r.publishable().model_dump_json()}\n" for r in records)
        with replacing(self.folder / PACK) as draft:
            draft.write_bytes(gzip.compress(lines.encode(), mtime=0))
        if known := {key: table for key, table in outcomes.items() if table is not None}:
            with replacing(self.folder / OUTCOMES) as draft:
                write_outcomes(draft, known)
        else:
            (self.folder / OUTCOMES).unlink(missing_ok=True)

    def outcomes(self, key: str) -> pd.DataFrame | None:
        """A row per test example, if the folder has that. The site can do without."""
        with suppress(InputError, KeyError, OSError, TypeError, ValueError):
            if key in self._packed and not (self.folder / f"{key}.json").exists():
                return self._packed_outcomes[key]
            return outcomes_of(self.examples(key))
        return None

    @cached_property
    def _packed_outcomes(self) -> dict[str, pd.DataFrame]:
        return read_outcomes(path) if (path := self.folder / OUTCOMES).exists() else {}

    @cached_property
    def _packed(self) -> dict[str, Record]:
        if not (path := self.folder / PACK).exists():
            return {}
        try:
            lines = gzip.decompress(path.read_bytes()).splitlines()
        except (OSError, EOFError, zlib.error) as error:
            raise _damaged(path, error) from error
        return {record.key: record for record in (_read(Record, path, line) for line in lines)}

    def examples(self, key: str) -> pd.DataFrame:
        path = self.folder / f"{key}.parquet"
        if not path.exists() and key in self._packed:
            raise InputError(f"{self.folder} is packed, and holds no examples. Run its suite.")
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise _damaged(path, error) from error


@dataclass(frozen=True)
class Origin:
    """Who submitted a record, and how far it was checked."""

    name: str
    check: Check | Literal["published"]


@dataclass(frozen=True)
class Results:
    board: Board
    records: list[Record]  # of the jobs that have finished, then those imported
    store: RecordStore
    origins: dict[str, Origin] = field(default_factory=dict)  # by key, of other people's records
    grids: frozenset[str] = frozenset()  # keys of the records that were submitted as a grid
    # For records that were merged in: their own store, and their key there.
    elsewhere: dict[str, tuple[RecordStore, str]] = field(default_factory=dict)

    def place(self, record: Record) -> tuple[RecordStore, str]:
        """The store that has a record's examples, and its key there."""
        return self.elsewhere.get(record.key, (self.store, record.key))

    def outcomes(self, record: Record) -> pd.DataFrame | None:
        store, key = self.place(record)
        return None if record.verdict.status == "failed" else store.outcomes(key)

    @property
    def shelf(self) -> RecordStore:
        """The released name of `store`."""
        return self.store

    @property
    def stand(self) -> bool:
        """Whether no job failed, and no certificate was refuted."""
        return not any(record.verdict.status in ("failed", "refuted") for record in self.records)

    def loss_from(self, earlier: "Results") -> str:
        """Describes what would be lost if these results replaced the earlier ones."""
        if self.board.terms() != earlier.board.terms():
            return "was measured on other terms"
        ours, theirs = (
            {json.dumps([r.method, r.written, r.seed], sort_keys=True) for r in each.records}
            for each in (self, earlier)
        )
        return f"would lose {len(theirs - ours)} of its results" if theirs - ours else ""

    def by_dataset(self) -> list["Results"]:
        """Splits the results by data set: only rows on the same data are ranked together."""
        records = {record.key: record for record in self.records}
        return [
            Results(
                self.board.model_copy(
                    update=dict(variant) | {"dataset": variant.label, "variants": []}
                ),
                [records[key] for key in dict.fromkeys(variant.jobs) if key in records],
                self.store,
                self.origins,
                self.grids,
                self.elsewhere,
            )
            for variant in self.board.variants
        ] or [self]

    contests = by_dataset  # its released name


def store_for(out: Path, suite: str) -> RecordStore:
    return RecordStore(out / "records" / slug(suite))


def open_store(store: RecordStore) -> Results:
    return store.results(_read(Board, store.folder / "board.json"))


def open_results(out: Path) -> list[Results]:
    boards = sorted(out.glob("records/*/board.json"))
    if not boards:
        raise InputError(f"{out} holds no results. Name the folder that `harness run` wrote to.")
    suites = [open_store(RecordStore(path.parent)) for path in boards]
    return list(map(_with_grids, suites)) if (out / MANIFEST).exists() else suites


def _with_grids(submitted: Results) -> Results:
    keys = (key for part in submitted.by_dataset() for key in grid_keys(part.records))
    return replace(submitted, grids=frozenset(keys))


def _read(schema: type[Stored], path: Path, line: bytes | None = None) -> Stored:
    try:
        content = json.loads(line or path.read_bytes())
        if (version := content["format_version"]) <= FORMAT_VERSION:
            return schema.model_validate(content)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise _damaged(path, error) from error
    raise InputError(f"{path} has format {version}, which is newer than this harness. Upgrade it.")


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({first_line(error)}). Run its suite again.")
