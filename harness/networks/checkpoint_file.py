"""Reads the tensors of a checkpoint, wherever a training script put them, and runs no code."""

import pickle
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from harness.errors import InputError, first_line, require_file

StateDict = dict[str, Tensor]

DEEPEST = 3  # levels of dicts
RUNS_CODE = (
    "is not a file of plain weights, and loading anything else could run code. If you trust it, "
    "load it yourself and save only its state_dict()."
)


class Unread:
    """Stands in for any other object in the file, such as a script's options. It does nothing."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def state_dicts(path: Path) -> dict[str, StateDict]:
    """Each dict of tensors in the file, by the keys that lead to it, joined by dots."""
    if isinstance(content := _load(path), Unread):
        raise InputError(f"{path} {RUNS_CODE}")
    if not (found := dict(_search(content, ()))):
        raise InputError(f"{path} holds no state dict: no dict in it has tensors.")
    return found


def _search(content: object, keys: tuple[str, ...]) -> Iterator[tuple[str, StateDict]]:
    if isinstance(content, dict) and len(keys) <= DEEPEST:
        if tensors := {str(k): v for k, v in content.items() if isinstance(v, Tensor)}:
            yield ".".join(keys), tensors
        for key, inner in content.items():
            yield from _search(inner, (*keys, str(key)))


def _load(path: Path) -> object:
    require_file(path, path.suffix)
    with path.open("rb") as file:
        start = file.read(40)
    safetensors = path.suffix == ".safetensors"
    if not (start[8:9] == b"{" if safetensors else start.startswith((b"PK", b"\x80"))):
        raise InputError(
            f"{path} is no checkpoint: it begins with {repr(start)[1:]}. A failed download, a Git "
            "LFS pointer or a wrong suffix can cause that."
        )
    try:
        if safetensors:
            return load_file(path)
        others: list[Any] = [Namespace]
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise pickle.UnpicklingError("TorchScript")
            others = [
                (Unread, n) for n in torch.serialization.get_unsafe_globals_in_checkpoint(path)
            ]
        with torch.serialization.safe_globals(others):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} {RUNS_CODE}") from error
    except Exception as error:  # zip, pickle and safetensors each raise their own type
        raise InputError(f"{path} is damaged or no checkpoint ({first_line(error)}).") from error
