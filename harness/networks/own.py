"""Networks that the user wrote: what they share, and a module that is given from Python."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from harness.contracts.given import Given
from harness.contracts.method import Task
from harness.errors import InputError
from harness.networks.network import Network, Statistics
from harness.networks.outputs import Scores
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
