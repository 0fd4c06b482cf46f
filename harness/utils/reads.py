"""Records which of the user's files some work reads, and what each held at that moment.

A key covers what a suite names. This covers the rest, such as a file that a plugin opens.
"""

# This runs for every file that Python opens, and texts are faster than paths.
# ruff: noqa: PTH100, PTH112, PTH116, PTH118
import os
import stat
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.utils.code_hash import file_hash
from harness.utils.files import cache_dir

Read = dict[str, list[str]]  # by path: the file's size and times, and the hash of its content
HOME = ""  # the key of the suite's folder: a copy of a project has files of its own
SYSTEM = "/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share"
FOLDERS = "", ".methods", ".published", ".suites", ".threat_models"  # of the harness

_recordings: list["Recording"] = []
_thread = threading.local()
_home = [""]


@dataclass
class Recording:
    read: Read = field(default_factory=dict)
    # Files and folders that a key covers already, and files that this work wrote.
    ignored: set[str] = field(default_factory=set)

    def manifest(self) -> Read:
        return self.read | {HOME: [*_home]} if self.read else {}


def set_home(folder: str) -> None:
    _home[0] = folder


@contextmanager
def recording_reads(ignored: Iterable[Path] = ()) -> Iterator[Recording]:
    _listen()
    _recordings.append(own := Recording(ignored=set(map(os.path.abspath, ignored))))
    try:
        yield own
    finally:
        _recordings.pop()


def read_so_far() -> Read:
    return _recordings[-1].manifest() if _recordings else {}


def note_read(name: str | Path) -> None:
    """Adds a file to the recordings that lack it. Python's own `open` and `import` call this."""
    name, path = str(name), os.path.abspath(name)
    if getattr(_thread, "hashing", False) or not _is_the_users(path):
        return
    places = [path, *map(str, Path(path).parents)]
    if new := [e for e in _recordings if name not in e.read and e.ignored.isdisjoint(places)]:
        with suppress(OSError):
            state = [_signature(path), _hash(path)]
            for each in new:
                each.read[name] = state


def changed(read: Read) -> list[str]:
    """The files that are gone, or hold something else now."""

    def same(name: str) -> bool:
        with suppress(OSError):
            return _signature(name) == read[name][0] or _hash(name) == read[name][1]
        return False

    return [name for name in read if name != HOME and not same(name)]


def still_holds(manifest: Read) -> bool:
    """Whether work that read these files may be reused. If so, they count as read again."""
    if manifest and (manifest[HOME] != _home or changed(manifest)):
        return False
    for name in manifest.keys() - {HOME}:
        note_read(name)
    return True


def _signature(path: str) -> str:
    if not stat.S_ISREG((found := os.stat(path)).st_mode):  # reading a pipe would empty it
        raise OSError
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _hash(path: str) -> str:
    _thread.hashing = True
    try:
        return file_hash(Path(path))
    finally:
        _thread.hashing = False


def _is_the_users(path: str) -> bool:
    return not path.startswith((*_libraries(), os.path.join(cache_dir().absolute(), "")))


@cache
def _libraries() -> tuple[str, ...]:
    """Folders whose files a key covers by a version or by the harness's own code."""
    installed = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib"))
    listed = (path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    specs = filter(None, (find_spec(f"harness{name}") for name in FOLDERS))
    own = (folder for spec in specs for folder in spec.submodule_search_locations or ())
    return tuple(os.path.join(folder, "") for folder in (*SYSTEM, *installed, *listed, *own))


@cache
def _listen() -> None:
    _libraries()
    sys.addaudithook(_heard)


def _heard(event: str, details: tuple[Any, ...]) -> None:
    if event == "exec" and _recordings:  # code counts when it runs, even from a .pyc
        note_read(getattr(details[0], "co_filename", ""))
    elif event == "open" and _recordings and not isinstance(details[0], int):
        name = os.fsdecode(details[0])
        if details[2] & (os.O_WRONLY | os.O_RDWR):
            for each in () if os.path.isdir(name) else _recordings:  # a folder: for a nameless file
                each.ignored.add(os.path.abspath(name))
        elif not name.endswith((".py", ".pyc")) and ".dist-info" not in name:
            note_read(name)
