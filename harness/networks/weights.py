"""Loads a checkpoint strictly, without running any code in it."""

import pickle
from collections.abc import Collection
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from harness.errors import InputError, first_line, require_file

CONTAINERS = ("state_dict", "model_state_dict", "model", "net")
WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a key


def load_weights(network: nn.Module, path: Path, behind_normalisation: bool) -> None:
    saved = _read(path)
    own = {_unwrapped(key): key for key in network.state_dict()}
    weights = {_unwrapped(key): tensor for key, tensor in saved.items()}
    if len(weights) < len(saved):
        raise InputError(f"{path} holds some weights twice, with and without 'module.'.")
    # Cohen et al. and their successors save Sequential(normalisation, network).
    wrapped = all(key.startswith("1.") for key in weights) and not weights.keys() <= own.keys()
    if wrapped and behind_normalisation:
        weights = {key.removeprefix("1."): tensor for key, tensor in weights.items()}
    try:
        named = {own.get(key, key): tensor for key, tensor in weights.items()}
        missing, unknown = network.load_state_dict(named, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"{path} does not fit this network: {cause}") from error
    if missing or unknown:
        hint = "Check the network's kind and settings"
        if wrapped and not behind_normalisation:
            hint = "If it was saved behind a normalising layer, give that layer's 'mean' and 'std'"
        raise InputError(
            f"{path} does not fit this network: it lacks {_some(missing)}, and has "
            f"{_some(unknown)} that the network lacks. {hint}."
        )


def _read(path: Path) -> dict[str, Tensor]:
    require_file(path, path.suffix)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a file of plain weights, and loading anything else could run code. "
            "If you trust it, load it yourself and save only its state_dict()."
        ) from error
    except Exception as error:  # zip, pickle and safetensors each raise their own type
        raise InputError(f"{path} is damaged or no checkpoint ({first_line(error)}).") from error
    if isinstance(content, dict):
        for weights in (*map(content.get, CONTAINERS), content):
            values = weights.values() if isinstance(weights, dict) else ()
            if values and all(isinstance(value, Tensor) for value in values):
                return {str(key): tensor for key, tensor in dict(weights or {}).items()}
    raise InputError(f"{path} holds no state dict, bare or under one of {', '.join(CONTAINERS)}.")


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def _some(keys: Collection[str]) -> str:
    return f"{len(keys)} of the weights, such as '{min(keys)}'" if keys else "none"
