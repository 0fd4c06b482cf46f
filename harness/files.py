"""Writing files so that a reader never sees half of one, under names that are safe anywhere."""

import hashlib
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which takes `path`'s place once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(out: Path, setting: str) -> None:
    try:
        nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {out} ({error.strerror}). Choose another {setting}."
        ) from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def slug(name: str) -> str:
    """A file name for any text. Different names never share one, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
    if plain == name:
        return plain
    return f"{plain or 'suite'}.{hashlib.sha256(name.encode()).hexdigest()[:8]}"
