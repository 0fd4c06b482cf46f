"""The cache's folder, atomic writes, file locks and safe file names."""

import hashlib
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from harness.errors import InputError, WriteError, first_line


def cache_dir() -> Path:
    chosen = os.environ.get("HARNESS_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else user_cache_path("threat-harness")


def published_folder() -> Path:
    """The project's own records and stored features, which are installed with it."""
    return Path(str(files("harness.published")))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary file to write, which then atomically replaces `path`."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with writing(path):
            yield draft
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a file lock. The system releases it if the process is killed."""
    with ExitStack() as held:
        with writing(path):
            held.enter_context(FileLock(path))
        yield


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write {path} ({error.strerror or first_line(error)}). If the disk is full, "
            "free some space and run again: what has finished is kept."
        ) from error


def remove_old_drafts(folder: Path) -> None:
    """Deletes temporary files left by killed runs. Recent ones may still be in use."""
    for draft in folder.rglob(".*.draft"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > 3600:
                draft.unlink()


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


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} exists, and the harness did not write what it holds. Nothing was overwritten. "
        "Move it away, or choose another --out."
    )


def slug(name: str) -> str:
    """A file name for any text. Different names never share one, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
    if plain == name:
        return plain
    return f"{plain or 'suite'}.{hashlib.sha256(name.encode()).hexdigest()[:8]}"
