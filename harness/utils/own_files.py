"""Writes into a folder that may also hold other people's files, and touches only our own."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.utils.files import not_ours, replacing, write_text

LIST = ".harness-files.json"  # by relative path: the hashes of what we wrote there


def write_own(
    folder: Path, texts: Mapping[str, str], *, only_these: bool = False, unlisted: bool = False
) -> None:
    """Writes all of the files, or none if one would replace something that we did not write.

    `only_these` deletes our other files. `unlisted` says that a folder without a list is ours.
    """
    listed: dict[str, list[str]] = {}
    with suppress(OSError, TypeError, ValueError):
        listed = dict(json.loads((folder / LIST).read_bytes()))
    contents = {name: text.encode() for name, text in texts.items()}
    wanted = {name: [_hash(content)] for name, content in contents.items()}
    inside = [name for name in listed if not Path(name).is_absolute() and ".." not in name]
    found = {name: _hash_of(folder / name) for name in {*inside, *wanted}}
    ours = {name for name, own in found.items() if own in listed.get(name, ())}
    for name in wanted:
        if found[name] not in (None, *wanted[name]) and name not in ours:
            if listed or not unlisted:
                raise not_ours(folder / name)
            ours.add(name)
    # First the list, with both versions of each file, so that an interrupted write can go on.
    before = {name: [str(found[name])] for name in ours}
    both = {name: before.get(name, []) + wanted.get(name, []) for name in before | wanted}
    write_text(folder / LIST, json.dumps(both, sort_keys=True))
    for name, content in contents.items():
        if [found[name]] != wanted[name]:
            with replacing(folder / name) as draft:
                draft.write_bytes(content)
    for name in ours - wanted.keys() if only_these else ():
        (folder / name).unlink(missing_ok=True)
    kept = wanted if only_these else before | wanted
    write_text(folder / LIST, json.dumps(kept, sort_keys=True))


def _hash_of(path: Path) -> str | None:
    if path.is_file():
        return _hash(path.read_bytes())
    return "not a file" if path.exists() else None


def _hash(content: bytes) -> str:
    # Git may have changed how the lines end.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
