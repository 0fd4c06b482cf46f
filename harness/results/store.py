"""A results folder: `records/SUITE/board.json`, and a .json and a .parquet per job beside it."""

import gzip
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import pandas as pd
from pydantic import BaseModel

from harness.errors import InputError, first_line
from harness.results.migration import migrate_board, migrate_record
from harness.results.outcomes import outcomes_of, read_by_key, write_by_key
from harness.results.publishing import published_board, published_record
from harness.results.ranking import grid_keys
from harness.results.records import FORMAT_VERSION, Board, Record, Variant, row_identity
from harness.results.witnesses import drawn
from harness.utils.checksums import read_checked, read_table, write_json, write_table
from harness.utils.files import not_ours, replacing, slug
from harness.utils.progress import console
from harness.utils.reads import Read, changed, still_holds

Stored = TypeVar("Stored", bound=BaseModel)
Verification = Literal["self-reported", "verified", "recomputed"]

PACK = "records.jsonl.gz"
OUTCOMES = "outcomes.parquet"
WITNESSES = "witnesses.parquet"
WITNESS_COLUMNS = ["index", "witness"]
MANIFEST = "submission.json"
INPUTS = "inputs.json"


class RecordStore:
    """The files of one suite. Records that the board no longer lists stay, as its cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tables: dict[str, dict[str, pd.DataFrame]] = {}

    def save_board(self, board: Board) -> None:
        path, keys = self.folder / "board.json", {"jobs"}
        with suppress(OSError, TypeError, ValueError):  # a damaged one is replaced
            keys = set(json.loads(path.read_bytes()))
        if keys.isdisjoint({"format_version", "jobs"}):
            raise not_ours(path)
        write_json(path, board.model_dump_json(indent=1))

    def save(
        self, record: Record, examples: pd.DataFrame | None = None, read: Read | None = None
    ) -> None:
        """`read` has the files that the job opened, which must be the same for it to be reused."""
        if examples is not None:
            write_table(self.folder / f"{record.key}.parquet", examples)
        if read:
            write_json(self.folder / f"{record.key}.read.json", json.dumps({"files": read}))
        elif read is not None:
            (self.folder / f"{record.key}.read.json").unlink(missing_ok=True)
        # Last, so that a record which exists has its examples.
        write_json(self.folder / f"{record.key}.json", record.model_dump_json())

    def save_inputs(self, read: Read) -> None:
        """Notes what the board was made from. The paths hold if its whole project is moved."""
        here = self.folder.resolve()
        files = {os.path.relpath(Path(name).resolve(), here): state for name, state in read.items()}
        write_json(self.folder / INPUTS, json.dumps({"files": files}))

    def inputs(self) -> Read:
        """Those of the board's files that are on this machine."""
        paths = {(self.folder / n).resolve(): own for n, own in self._files(INPUTS).items()}
        return {str(path): state for path, state in paths.items() if path.exists()}

    def _files(self, name: str) -> Read:
        if not (path := self.folder / name).exists():
            return {}
        try:
            return dict(json.loads(read_checked(path))["files"])
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise _damaged(path, error) from error

    def board(self) -> Board | None:
        path = self.folder / "board.json"
        return migrate_board(_read(Board, path)) if path.exists() else None

    def record(self, key: str) -> Record | None:
        path = self.folder / f"{key}.json"
        return _read(Record, path) if path.exists() else self._packed.get(key)

    def reusable(self, key: str) -> tuple[Record, pd.DataFrame] | None:
        """The stored result, unless it is missing, damaged, failed or out of date."""
        try:
            record = self.record(key)
            if record is None or record.verdict.status == "failed":
                return None
            holds = still_holds(self._files(f"{key}.read.json"))
            return (record, self.examples(key)) if holds else None
        except InputError:
            return None

    def remove_damaged(self, key: str) -> None:
        try:
            self.record(key)
        except InputError:
            (self.folder / f"{key}.json").unlink(missing_ok=True)

    def results(self, board: Board) -> "Results":
        records = map(self.record, dict.fromkeys([*board.jobs, *board.imported]))
        own = {key: variant for variant in board.variants for key in variant.jobs}

        def current(record: Record) -> Record:
            return migrate_record(
                record, board, own.get(record.key, board), self.folder / f"{record.key}.parquet"
            )

        return Results(board, [current(record) for record in records if record], self)

    def pack(self, results: "Results") -> None:
        """Writes a board in a few small files: its records, their outcomes, and some witnesses."""
        records = results.records
        lines = "".join(f"{published_record(r).model_dump_json()}\n" for r in records)
        with replacing(self.folder / PACK) as draft:
            draft.write_bytes(gzip.compress(lines.encode(), mtime=0))
        outcomes = {r.key: results.outcomes(r) for r in records}
        # A witness is made from the data, which must therefore be open.
        witnesses = {
            r.key: pd.DataFrame(drawn(r, results.witnesses(r)).items(), columns=WITNESS_COLUMNS)
            for r in records
            if r.open_data
        }
        write_by_key(self.folder / OUTCOMES, outcomes)
        write_by_key(self.folder / WITNESSES, witnesses)
        self.save_board(published_board(results.board))

    def witnesses(self, key: str) -> pd.DataFrame | None:
        """The table in which a job's whole witnesses are stored, if there is one."""
        if self._is_packed(key):
            return self._packed_table(WITNESSES).get(key)
        return self.examples(key) if (self.folder / f"{key}.parquet").exists() else None

    def outcomes(self, key: str) -> pd.DataFrame | None:
        """A row per test example, if the folder has that. The site can do without."""
        if self._is_packed(key):
            return self._packed_table(OUTCOMES).get(key)
        if not (self.folder / f"{key}.parquet").exists():
            return None
        table = self.examples(key)
        with suppress(KeyError, TypeError, ValueError):  # of a submission that is not verified
            return outcomes_of(table)
        return None

    def _is_packed(self, key: str) -> bool:
        return key in self._packed and not (self.folder / f"{key}.json").exists()

    def _packed_table(self, name: str) -> dict[str, pd.DataFrame]:
        path = self.folder / name
        try:
            if name not in self._tables:
                self._tables[name] = read_by_key(path) if path.exists() else {}
        except (KeyError, OSError, ValueError) as error:
            raise _damaged(path, error) from error
        return self._tables[name]

    @cached_property
    def _packed(self) -> dict[str, Record]:
        if not (path := self.folder / PACK).exists():
            return {}
        try:
            lines = gzip.decompress(path.read_bytes()).splitlines()
        except (OSError, EOFError, zlib.error) as error:
            raise _damaged(path, error) from error
        return {record.key: record for record in (_read(Record, path, line) for line in lines)}

    def has_examples(self, key: str) -> bool:
        """Whether it should have the record's whole table, which a packed one lacks."""
        return (self.folder / f"{key}.parquet").exists() or key not in self._packed

    def examples(self, key: str) -> pd.DataFrame:
        path = self.folder / f"{key}.parquet"
        if not self.has_examples(key):
            raise InputError(f"{self.folder} is packed, and holds no examples. Run its suite.")
        try:
            return read_table(path)
        except (OSError, ValueError) as error:
            raise _damaged(path, error) from error


@dataclass(frozen=True)
class Origin:
    """Who submitted a record, and how far it was checked."""

    name: str
    check: Verification | Literal["published"]


@dataclass(frozen=True)
class Results:
    board: Board
    records: list[Record]  # of the jobs that have finished, then those imported
    store: RecordStore
    origins: dict[str, Origin] = field(default_factory=dict)  # by key, of other people's records
    grids: frozenset[str] = frozenset()  # keys of the records that were submitted as a grid
    # For records that were merged in: their own store, and their key there.
    elsewhere: dict[str, tuple[RecordStore, str]] = field(default_factory=dict)
    variant: Variant | None = None  # if these are the results on one of a suite's data sets
    out_of_date: bool = False  # its suite, data, models or code have changed since

    def place(self, record: Record) -> tuple[RecordStore, str]:
        """The store that has a record's examples, and its key there."""
        return self.elsewhere.get(record.key, (self.store, record.key))

    def outcomes(self, record: Record) -> pd.DataFrame | None:
        store, key = self.place(record)
        return None if record.verdict.status == "failed" else store.outcomes(key)

    def witnesses(self, record: Record) -> dict[int, str]:
        """The stored witnesses as JSON, by the index of their test example."""
        store, key = self.place(record)
        found = record.summary.attacks or record.summary.exhibits  # a failed job has neither
        if not found or (table := store.witnesses(key)) is None:
            return {}
        return dict(table.reindex(columns=WITNESS_COLUMNS).dropna().itertuples(index=False))

    @property
    def stand(self) -> bool:
        """Whether no job failed, and no certificate was refuted."""
        return not any(record.verdict.status in ("failed", "refuted") for record in self.records)

    def loss_from(self, earlier: "Results") -> str:
        """Describes what would be lost if these results replaced the earlier ones."""
        if self.board.terms() != earlier.board.terms():
            return "was measured on other terms"
        ours, theirs = (
            {(row_identity(r.method, r.written), r.seed): r for r in each.records}
            for each in (self, earlier)
        )
        if lost := len(theirs.keys() - ours.keys()):
            return f"would lose {lost} of its results"
        for row, old in theirs.items():
            new = ours[row]
            if new.provenance.get("data") != old.provenance.get("data"):
                return "was measured on other data"
            if new.verdict.status == "failed" != old.verdict.status:
                return f"would get a failed row for {old.method}"
            unaudited = new.verdict.unaudited and not old.verdict.unaudited
            weaker = any(new.audit.get(k, 0) < old.audit.get(k, 0) for k in ("refits", "queries"))
            if unaudited or weaker or new.summary.n_audited < old.summary.n_audited:
                return f"would get a row for {old.method} that is audited less"
            if old.verdict.status == "refuted" != new.verdict.status:
                return f"would lose the refutation of {old.method}"
        return ""

    def by_dataset(self) -> list["Results"]:
        """Splits the results by data set: only rows on the same data are ranked together."""
        records = {record.key: record for record in self.records}
        return [
            replace(
                self,
                board=self.board.model_copy(
                    update=dict(variant) | {"dataset": variant.label, "variants": []}
                ),
                records=[records[key] for key in dict.fromkeys(variant.jobs) if key in records],
                variant=variant,
            )
            for variant in self.board.variants
        ] or [self]


def store_for(out: Path, suite: str) -> RecordStore:
    return RecordStore(out / "records" / slug(suite))


def open_store(store: RecordStore) -> Results:
    return store.results(migrate_board(_read(Board, store.folder / "board.json")))


def open_results(out: Path) -> list[Results]:
    boards = sorted(out.glob("records/*/board.json"))
    if not boards:
        raise InputError(f"{out} holds no results. Name the folder that `harness run` wrote to.")
    suites = [_dated(open_store(RecordStore(path.parent))) for path in boards]
    return list(map(_with_grids, suites)) if (out / MANIFEST).exists() else suites


def _dated(results: Results) -> Results:
    """Says so, now and on the board's page, if its suite, data, models or code have changed."""
    if not (names := changed(results.store.inputs())):
        return results
    board = results.board
    cause = f"{Path(names[0]).name} has changed since. Run its suite again."
    console.print(f"{board.name} is out of date: {cause}")
    note, public = f"Out of date: {cause}", "Out of date: its files had changed when it was packed."
    changes = {"notes": [note, *board.notes], "published_as": board.published_as | {note: public}}
    return replace(results, board=board.model_copy(update=changes), out_of_date=True)


def _with_grids(submitted: Results) -> Results:
    keys = (key for part in submitted.by_dataset() for key in grid_keys(part.records))
    return replace(submitted, grids=frozenset(keys))


def _read(schema: type[Stored], path: Path, line: bytes | None = None) -> Stored:
    try:
        content = json.loads(line or read_checked(path))
        if (version := content["format_version"]) <= FORMAT_VERSION:
            return schema.model_validate(content)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise _damaged(path, error) from error
    raise InputError(f"{path} has format {version}, which is newer than this harness. Upgrade it.")


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({first_line(error)}). Run its suite again.")
