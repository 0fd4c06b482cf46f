"""Content hashes, atomic writes, and tensors cached on disk under a hash of what made them."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from harness.files import replacing


def cache_dir() -> Path:
    chosen = os.environ.get("HARNESS_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else user_cache_path("threat-harness")


def digest(*parts: object) -> str:
    """A hash of tensors and JSON values that ignores the order of keys."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            sha.update(f"{part.dtype}{tuple(part.shape)}".encode())
            sha.update(part.contiguous().numpy(force=True).data)
        else:
            sha.update(json.dumps([part], sort_keys=True).encode())
    return sha.hexdigest()[:32]


def digest_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, wherever they lie."""

    def content(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return digest(sorted(map(content, set(paths))))


def cached(shelf: str, key: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """The tensors stored under `key`, on the CPU; computed and stored if absent or damaged."""
    path = cache_dir() / shelf / f"{key}.safetensors"
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        pass
    tensors = {
        # A copy each, as safetensors refuses tensors that share memory.
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in compute().items()
    }
    if tensors:
        with replacing(path) as draft:
            save_file(tensors, draft)
    return tensors
