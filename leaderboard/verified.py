"""What `harness verify` has checked. The board's keeper holds it, so that no submitter can."""

import hashlib
import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from harness.errors import InputError, first_line
from harness.results.store import Check
from harness.utils.files import write_text

Verified = dict[str, Check]

UNREAD = ("README.md", ".DS_Store")  # in a submission, by anything


def seal(folder: Path) -> str:
    """A hash of a submission's every file, with its place."""
    content = {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file() and path.name not in UNREAD
    }
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_verified(path: Path) -> Verified:
    try:
        return TypeAdapter(Verified).validate_json(path.read_bytes()) if path.exists() else {}
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} is no ledger ({first_line(error)}). Restore it.") from error


def enter(path: Path, sealed: str, check: Check | None) -> None:
    """None strikes it out. A recomputed one stays so when it is only verified again."""
    before = read_verified(path)
    ledger = {key: value for key, value in before.items() if key != sealed}
    if check:
        ledger[sealed] = "recomputed" if before.get(sealed) == "recomputed" else check
    if ledger != before:
        write_text(path, json.dumps(ledger, indent=1, sort_keys=True) + "\n")
