"""`harness submit`: a suite's records, with the code and settings behind them, in one folder."""

import hashlib
import json
import shutil
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from harness.contracts.kinds import Kind, find_parts, without_hashes
from harness.errors import InputError, first_line
from harness.leaderboard.merge import MANIFEST
from harness.networks.factory import Factory
from harness.results.publishing import (
    published_board,
    published_examples,
    published_record,
    without_folders,
)
from harness.results.records import FORMAT_VERSION, Board
from harness.results.store import store_for
from harness.suite.file import SuiteFile
from harness.suite.plan import Plan, make_plan
from harness.utils.code_hash import sources
from harness.utils.files import check_writable, write_text

CODE = "code"
FileName = Annotated[str, Field(pattern=r"^[^./\\][^/\\]*$")]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    methods: list[dict[str, Any]]  # entries of a suite, with each path reduced to a file name
    plugins: list[FileName]  # in the folder `code`
    weights: dict[FileName, str]  # the SHA-256 of each file that the methods name
    attacks: list[
        dict[str, Any]
    ] = []  # that the suite added to the audit; their code is not packed

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            return cls.model_validate_json((folder / MANIFEST).read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(
                f"{folder} is not what `harness submit` wrote ({first_line(error)})."
            ) from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def submit(suite: Path, results: Path, out: Path) -> Manifest:
    """Packs a suite's records and code into `out`, which is written completely or not at all."""
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or choose another --out.")
    check_writable(out, "--out")
    plan = make_plan(SuiteFile.read(suite))
    store = store_for(results, plan.suite.name)
    records = []
    for job in plan.jobs:
        record = store.record(job.key)
        if record and record.verdict.status != "failed" and not store.reusable(job.key):
            store.examples(job.key)  # which says so, if they are damaged
            record = None
        if record is None or record.verdict.status in ("failed", "refuted"):
            state = (
                f"is {record.verdict.status}" if record else f"has no current result in {results}"
            )
            raise InputError(
                f"{job.entry.method.kind} {state}. Run {suite} whole, with no --limit or --set, "
                "or take the row out."
            )
        records.append(published_record(record))
    weights, code = _weights(plan), _code(plan)
    entries = (suite_entry(r.method, r.written, r.audit) for r in records)
    manifest = Manifest(
        methods=list({json.dumps(entry): entry for entry in entries}.values()),
        plugins=list(code),
        weights={name: sha256(path) for name, path in weights.items()},
        attacks=attack_entries(plan),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        draft = Path(scratch) / "draft"
        packed = store_for(draft, plan.suite.name)
        packed.save_board(as_submitted(plan.board))
        for record in records:
            packed.save(record, published_examples(record, store.examples(record.key)))
        for name, files in code.items():
            for place, file in files.items():
                (draft / CODE / name / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, draft / CODE / name / place)
        write_text(draft / MANIFEST, manifest.model_dump_json(indent=1) + "\n")
        draft.rename(out)
    return manifest


def as_submitted(board: Board) -> Board:
    """The board without its notes, which may be about rows that are not submitted."""
    return published_board(board).model_copy(update={"notes": []})


def suite_entry(kind: str, written: dict[str, Any], audit: dict[str, int]) -> dict[str, Any]:
    """Writes a row as an entry of a suite's `methods`."""
    return without_hashes({"kind": kind, **written, "audit": audit})


def attack_entries(plan: Plan) -> list[dict[str, Any]]:
    return [without_folders(without_hashes(attack.config())) for attack in plan.suite.attacks]


def _parts(plan: Plan) -> list[Kind]:
    return find_parts(Kind, [job.entry.method for job in plan.jobs])


def _weights(plan: Plan) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for part in _parts(plan):
        for path in (value for _, value in part if isinstance(value, Path)):
            if not path.is_file() or files.setdefault(path.name, path) != path:
                raise InputError(f"{path} must be one file with a name of its own, to be pinned.")
        if isinstance(part, Factory):
            raise InputError(
                f"the code of {part.function} cannot be packed. Make it a Network with a kind, "
                "in a plugin."
            )
    return files


def _code(plan: Plan) -> dict[str, dict[Path, Path]]:
    """Maps each plugin's name to its source files, keyed by their relative paths."""
    classes = {
        base for part in _parts(plan) for base in type(part).__mro__ if issubclass(base, Kind)
    }
    code = {}
    for top in sorted({cls.__module__.partition(".")[0] for cls in classes} - {"harness"}):
        module = import_module(top)
        home = Path(module.__file__ or "")
        home = home.parent if hasattr(module, "__path__") else home
        code[home.name] = {file.relative_to(home): file for file in sources(module)}
    return code
