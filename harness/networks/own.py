"""Networks that the user made: what they share, a module from Python, and an ONNX file."""

import glob
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.contracts.given import Given
from harness.contracts.method import Task
from harness.data.dataset import DataPath
from harness.errors import InputError, require_file
from harness.networks.network import Network, Statistics
from harness.networks.onnx_file import load_onnx
from harness.networks.outputs import Scores, class_order
from harness.utils.cache import digest_files
from harness.utils.code_hash import modules_of
from harness.utils.hardware import threads


class OwnNetwork(Network):
    has_weights = True  # its code may load them
    runs_other_code = True

    def with_scores(self, body: nn.Module, shape: tuple[int, ...], task: Task) -> nn.Module:
        with suppress(Exception), torch.no_grad():  # `examine` reports a network that fails
            output = body.eval()(torch.zeros(1, *shape, device="cpu"))
            if not isinstance(output, Tensor) or output.ndim == 1:
                return Scores(body)
        return body

    def evidence(self, network: nn.Module, sample: Tensor) -> list[object]:
        """Include the scores, since TorchScript and plain attributes can hide weights."""
        with threads(1), torch.no_grad():  # rounding varies with the thread count
            return [network(sample.clone()).double()]


class Module(OwnNetwork, kind="module"):
    """A torch module that was passed from Python, among the `objects` of a run."""

    object: Given
    """The module's key in the `objects` that are passed to `harness.run_suite`."""

    def params(self, defaults: bool = True) -> dict[str, Any]:
        """Without a hash of the object, which may not pickle. `fingerprint` covers its weights."""
        bare = self.model_copy(update={"object": self.object.name})
        return Network.params(bare, defaults)

    def called_modules(self) -> frozenset[str]:
        layers = self.object.value.modules() if isinstance(self.object.value, nn.Module) else ()
        return modules_of(map(type, layers))

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        if not isinstance(module := self.object.value, nn.Module):
            raise InputError(
                f"it must be a torch.nn.Module, not {type(module).__name__}.", "object"
            )
        return deepcopy(module).cpu(), None


class Onnx(OwnNetwork, kind="onnx"):
    """An ONNX file, converted to torch if that gives the scores that ONNX Runtime gives."""

    path: DataPath | None = None
    """The .onnx file; null is the one that a `vnnlib` data set names."""

    def build(self, task: Task, seed: int = 0) -> nn.Sequential:
        if not (self.path or isinstance(task.disclosed, Path)):
            raise InputError("the key 'path' is missing. Add it.")
        return Network.build(self.model_copy(update={"path": self.path or task.disclosed}), task)

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        return self._read(shape)[0], None

    def with_scores(self, body: nn.Module, shape: tuple[int, ...], task: Task) -> nn.Module:
        names = self._read(shape)[1]
        order = class_order(names, task.class_names) if names and not self.classes else None
        return Scores(body, order) if order else body

    def _read(self, shape: tuple[int, ...]) -> tuple[nn.Module, list[str]]:
        assert self.path
        require_file(self.path, ".onnx", "path")
        # Large weights lie beside it, as in net.onnx.data.
        files = self.path.parent.glob(f"{glob.escape(self.path.name)}*")
        return load_onnx(self.path, digest_files(filter(Path.is_file, files)), shape)
