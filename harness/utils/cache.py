"""Content hashes, and tensors cached on disk under a hash of their inputs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from harness.utils.code_hash import file_hash
from harness.utils.files import cache_dir as cache_dir, locked, replacing
from harness.utils.mapped import is_large, load_mapped, row_blocks, save_streaming
from harness.utils.reads import read_so_far, recording_reads, still_holds

Stored = dict[str, str]  # files in the cache, with a hash of each
T = TypeVar("T")
RECEIPT = "__receipt__"  # beside cached tensors: their checksum, and the files read to make them

_recordings: list[set[str]] = []
_originals = WeakIdKeyDictionary()  # see `hash_from_host`


def digest(*parts: object) -> str:
    """A hash of tensors, files' contents and JSON values that ignores the order of keys."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            sha.update(f"{part.dtype}{tuple(part.shape)}".encode())
            for block in _values(part):
                known = block.float() if block.dtype == torch.bfloat16 else block  # to NumPy
                sha.update(known.contiguous().numpy(force=True).data)
        elif isinstance(part, Path):
            sha.update(digest_files([part]).encode())
        else:
            sha.update(json.dumps([part], sort_keys=True).encode())
    return sha.hexdigest()[:32]


def hash_from_host(copy: Tensor, original: Tensor, convert: Callable[[Tensor], Tensor]) -> None:
    """Lets `digest` read a device's copy of `convert(original)` without fetching it back."""
    _originals[copy] = copy._version, original, convert


def _values(tensor: Tensor) -> Iterable[Tensor]:
    version, original, convert = _originals.get(tensor, (None, None, None))
    if original is not None and version == tensor._version:
        return map(convert, row_blocks(original))
    return [tensor] if tensor.is_contiguous() else row_blocks(tensor)


def seed_from(*parts: object) -> int:
    """Derives a seed from these parts, so that each purpose has its own random stream."""
    return int(digest(*parts)[:15], 16)


def digest_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, wherever they lie. Python's comments do not count."""
    return digest(sorted(map(file_hash, set(paths))))


@dataclass(frozen=True)
class Checkpoint:
    """Tensors on disk, under a hash of what made them. With no path, nothing is kept."""

    path: Path | None

    @classmethod
    def at(cls, folder: str, key: str) -> Self:
        name = f"{folder}/{key}.safetensors"
        for names in _recordings:
            names.add(name)
        return cls(cache_dir() / name)

    def load(self) -> dict[str, Tensor] | None:
        """The saved tensors on the CPU, or None if they are missing, damaged or out of date.

        If they are too large for memory, they are mapped from their file, and are read-only.
        """
        with suppress(FileNotFoundError, KeyError, RuntimeError, SafetensorError, ValueError):
            if self.path:
                large = is_large(self.path.stat().st_size)
                tensors = load_mapped(self.path) if large else load_file(self.path)
                checksum, read = json.loads(tensors.pop(RECEIPT).numpy().tobytes())
                if checksum == _checksum(tensors, read) and still_holds(read):
                    return tensors
        return None

    def save(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Saves the tensors atomically, and returns them as `load` would."""
        if self.path and is_large(sum(tensor.nbytes for tensor in tensors.values())):
            with replacing(self.path) as draft, draft.open("wb") as file:
                save_streaming(_with_receipt(tensors), file)
            return {name: t for name, t in load_mapped(self.path).items() if name != RECEIPT}
        copies = {
            # A copy each, as safetensors refuses tensors that share memory.
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
        if self.path and copies:
            with replacing(self.path) as draft:  # `save_file` hides a full disk in its own error
                draft.write_bytes(save(_with_receipt(copies)))
        return copies

    def lock(self) -> AbstractContextManager[object]:
        """A lock that makes other processes wait for the result instead of recomputing it."""
        return locked(self.path.with_suffix(".lock")) if self.path else nullcontext()


def _with_receipt(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    text = json.dumps([_checksum(tensors, read := read_so_far()), read])
    return {**tensors, RECEIPT: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def _checksum(tensors: Mapping[str, Tensor], read: object) -> str:
    return digest(read, *(part for name in sorted(tensors) for part in (name, tensors[name])))


def cached(
    folder: str, key: str, compute: Callable[[], dict[str, Tensor]], keyed: Iterable[Path] = ()
) -> dict[str, Tensor]:
    """Loads the tensors under `key`, or computes them. The key covers the files in `keyed`."""
    checkpoint = Checkpoint.at(folder, key)
    if found := checkpoint.load():
        return found
    with checkpoint.lock(), recording_reads(keyed):
        return checkpoint.load() or checkpoint.save(compute())


class Latest(Generic[T]):
    """Keeps one result in memory, for the jobs that follow each other on the same data."""

    def __init__(self) -> None:
        self._kept: dict[str, T] = {}

    def get(self, compute: Callable[[], T], x: Tensor, *settings: object) -> T:
        if (key := digest(x, str(x.device), *settings)) not in self._kept:
            self._kept.clear()  # first, as two results may not fit in memory
            self._kept[key] = compute()
        return self._kept[key]


@contextmanager
def recording() -> Iterator[Stored]:
    """Yields a dict that, on exit, is filled with the checkpoints read or written inside."""
    stored: Stored = {}
    _recordings.append(names := set[str]())
    try:
        yield stored
    finally:
        _recordings.pop()
    stored |= {name: digest(path) for name in names if (path := cache_dir() / name).exists()}
