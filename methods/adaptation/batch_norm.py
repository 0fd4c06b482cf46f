from contextlib import ExitStack
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import BeforeValidator, NonNegativeInt
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from harness import Data, Method, Network, Task, register
from harness.methods.learners.predictor import Classifier
from harness.threat_models import UnlabeledTarget

BATCH = 256

Positions = Annotated[
    list[NonNegativeInt],
    BeforeValidator(
        lambda v: [v] if isinstance(v, int) else v, json_schema_input_type=int | list[int]
    ),
]


@register(
    "batch_norm",
    defends=[UnlabeledTarget],
    uses=["target_inputs"],
    citation="Nado et al., 2020",
    paper="https://arxiv.org/abs/2006.10963",
)
class BatchNormStatistics(Method):
    """A trained network, with the target's means and variances in its BatchNorm layers."""

    example: ClassVar = {
        "network": {
            "kind": "cnn",
            "width": 2,
            "batch_norm": True,
            "train": {"kind": "standard", "epochs": 1},
        }
    }

    network: Network
    """The trained network, which must have BatchNorm layers."""
    layers: Literal["all", "none"] | Positions = "all"
    """Which BatchNorm layers are adapted, counted from 0 in the order that they run."""

    def check(self, task: Task) -> None:
        count = len(_in_forward_order(self.network.build(task), torch.zeros(2, *task.raw_shape)))
        if not count:
            raise ValueError("network has no BatchNorm layer.")
        if isinstance(self.layers, list) and max(self.layers, default=0) >= count:
            raise ValueError(f"layers are numbered from 0 to {count - 1} in this network.")

    def fit(self, train: Data) -> Classifier:
        assert train.target_x is not None
        network, x = self.network.load(train), train.target_x.float()
        for position, layer in enumerate(_in_forward_order(network, x[:2])):
            if self.layers == "all" or (isinstance(self.layers, list) and position in self.layers):
                adapt(network, layer, x)
        return Classifier.of(network, x)


@torch.no_grad()
def _in_forward_order(network: nn.Module, x: Tensor) -> list[_BatchNorm]:
    ran: dict[_BatchNorm, None] = {}
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, _BatchNorm):
                hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: ran.setdefault(m)))
        network(x.clone())
    return list(ran)


@torch.no_grad()
def adapt(network: nn.Module, layer: _BatchNorm, x: Tensor) -> None:
    """Set the layer's mean and variance (divisor n) from all of x, run through the network."""
    parts: list[tuple[int, Tensor, Tensor]] = []

    def record(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        [values] = inputs
        variance, mean = torch.var_mean(values, [0, *range(2, values.ndim)], correction=0)
        parts.append((values[:, 0].numel(), mean.double(), variance.double()))

    with layer.register_forward_pre_hook(record):
        for batch in x.split(BATCH):
            network(batch.clone())
    counts, means, variances = zip(*parts, strict=True)
    shares = means[0].new_tensor(counts) / sum(counts)
    mean = shares @ torch.stack(means)
    assert layer.running_mean is not None and layer.running_var is not None
    layer.running_mean.copy_(mean)
    layer.running_var.copy_(shares @ (torch.stack(variances) + (torch.stack(means) - mean) ** 2))
