"""The verified list: what `harness verify` has checked. Only the board's maintainer edits it."""

import hashlib
import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from harness.errors import InputError, first_line
from harness.results.store import Verification
from harness.utils.files import write_text

Verified = dict[str, Verification]

UNREAD = ("README.md", ".DS_Store")  # files of a submission that nothing reads


def seal(folder: Path) -> str:
    """Hashes the path and content of every file in a submission."""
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
        raise InputError(
            f"{path} is not a verified list ({first_line(error)}). Restore it."
        ) from error


def enter(path: Path, sealed: str, check: Verification | None) -> None:
    """Adds a submission to the list, or removes it if `check` is None. "recomputed" is kept."""
    before = read_verified(path)
    after = {key: value for key, value in before.items() if key != sealed}
    if check:
        after[sealed] = "recomputed" if before.get(sealed) == "recomputed" else check
    if after != before:
        write_text(path, json.dumps(after, indent=1, sort_keys=True) + "\n")
