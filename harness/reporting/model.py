"""Turns the model that a user names into an entry of a suite."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from harness.errors import InputError
from harness.networks import Network

Keys = dict[str, Any]

DEFAULT_MODEL = {"kind": "erm", "l2": 0.01}
CHECKPOINTS = (".ckpt", ".pt", ".pth", ".safetensors", ".tar")


@dataclass(frozen=True)
class GivenModel:
    """The model as a suite's entry, and what kind of thing it is."""

    entry: Keys
    fitted: bool = False

    @property
    def network(self) -> Keys | None:
        return self.entry.get("network")

    @property
    def keeps_units(self) -> bool:
        """Whether it gets a table's own numbers, whatever the units of the threat model."""
        return bool(self.network) or self.entry["kind"] in ("estimator", "fitted")

    @classmethod
    def of(cls, model: object, args: Keys, architecture: str | None) -> "GivenModel":
        """An object is named by its class, among those that a run is given."""
        named = isinstance(model, str | Path)
        if architecture and not (named and Path(str(model)).suffix in CHECKPOINTS):
            raise InputError(f"--architecture is for a checkpoint: {', '.join(CHECKPOINTS)}.")
        given = cls._named(str(model), architecture) if named else cls._object(model)
        if not args:
            return given
        if given.network and not isinstance(model, dict):
            own = Network.kinds[given.network["kind"]].model_fields
            extra = {k: v for k, v in args.items() if k not in own and "args" in own}
            keys = {k: v for k, v in args.items() if k not in extra}
            return cls._of_network(given.network | keys | ({"args": extra} if extra else {}))
        if not (named and given.entry["kind"] == "estimator"):
            raise InputError(
                "--arg is for a network, or an estimator that --model names by its import path. "
                "Write a method's keys inside its braces, as in '{kind: exact_ridge, l2: 10}'."
            )
        return cls(given.entry | {"args": args})

    @classmethod
    def _object(cls, model: object) -> "GivenModel":
        if model is None:
            return cls(DEFAULT_MODEL)
        if isinstance(model, dict):  # a suite's own entry
            if "kind" not in model:
                raise InputError("a method is written {kind: NAME, ...}. See `harness list`.")
            loaded = isinstance(model.get("network"), dict) and "train" not in model["network"]
            return cls(model, loaded or model["kind"] == "fitted")
        if isinstance(model, nn.Module):
            return cls._of_network({"kind": "module", "object": type(model).__name__})
        fitted = hasattr(model, "classes_")
        kind = "fitted" if fitted else "estimator"
        return cls({"kind": kind, "object": type(model).__name__}, fitted)

    @classmethod
    def _named(cls, name: str, architecture: str | None) -> "GivenModel":
        path = Path(name).expanduser().absolute()
        if path.suffix in CHECKPOINTS:
            if not architecture:
                raise InputError(
                    f"{name} has weights, and no architecture. Add --architecture with a function "
                    "that builds it, such as nets.py:build, or a name such as resnet18."
                )
            return cls._of_network(_architecture(architecture) | {"checkpoint": str(path)})
        if path.suffix.lower() == ".onnx":
            return cls._of_network({"kind": "onnx", "path": str(path)})
        if path.is_dir():
            return cls._of_network({"kind": "huggingface", "name": str(path)})
        if path.exists() or path.suffix[1:].islower() or os.sep in name:  # and no class name
            return cls({"kind": "fitted", "path": str(path)}, True)
        return cls({"kind": "estimator", "name": name})

    @classmethod
    def _of_network(cls, network: Keys) -> "GivenModel":
        return cls({"kind": "undefended", "network": network}, True)


def _architecture(name: str) -> Keys:
    """A function, a kind of network, or else a model of torchvision or timm."""
    module, _, function = name.rpartition(":")
    if module:
        file = Path(module.removesuffix(".py") + ".py").expanduser()
        found = f"{file.absolute()}:{function}" if file.exists() else name
        return {"kind": "factory", "function": found}
    if name in Network.kinds:
        return {"kind": name}
    from torchvision import models

    return {"kind": "torchvision" if name in models.list_models(models) else "timm", "name": name}
