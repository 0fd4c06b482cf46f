"""The bytes of a table's file, which may lie in a zip archive."""

import zipfile
import zlib
from pathlib import Path, PurePosixPath

from harness.errors import InputError, first_line, require_file, suggest
from harness.utils.memory import PEAK, require_memory

ADVICE = "Keep fewer rows or columns."


def unpacked(path: Path, member: str | None = None) -> tuple[Path, bytes]:
    """The path by which messages name the file, and its content."""
    require_file(path, path.suffix)
    if member is None and path.suffix.lower() != ".zip":
        require_memory(PEAK * path.stat().st_size, f"reading {path}", ADVICE)
        return path, path.read_bytes()
    try:
        with zipfile.ZipFile(path) as archive:
            name = _chosen(path, archive.namelist(), member)
            require_memory(PEAK * archive.getinfo(name).file_size, f"reading {path}", ADVICE)
            return path / name.lstrip("/"), archive.read(name)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"{path} cannot be unzipped ({first_line(error)}).") from error


def _chosen(path: Path, names: list[str], member: str | None) -> str:
    """A member's folders may be left out. macOS adds hidden files of its own."""
    files = [n for n in names if not (n.endswith("/") or PurePosixPath(n).name.startswith("."))]
    found = [n for n in files if member is None or f"/{n}".endswith(f"/{member}")]
    if member in found:
        return str(member)
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(found[:10])
        raise InputError(f"{path} holds {len(found)} such files. Name one as 'member': {listed}.")
    hint = suggest(member, [PurePosixPath(n).name for n in files]) if files else "It is empty."
    raise InputError(f"{path} holds no file '{member or ''}'. {hint}")
