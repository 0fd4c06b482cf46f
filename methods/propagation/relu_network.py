"""A small network as dense float64 layers with ReLUs between them.

Predictions come from these very layers, so a bound on them is a bound on the classifier.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from harness import Certificate, Data, Method, Model, Network, Task, ThreatModel
from harness.methods.baselines.undefended import Undefended

LARGEST = 20_000_000  # entries of one dense layer
SHRINK = 1 - 1e-9  # far more than float64's rounding
AFFINE = {
    *("AdaptiveAvgPool2d", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv2d", "Dropout"),
    *("Flatten", "Identity", "Linear", "Normalise", "Upsample"),
}


@dataclass(frozen=True)
class Dense:
    weight: Tensor
    bias: Tensor


class ReluMethod(Method):
    examples_per_shard = 50
    example = Undefended.example

    network: Network

    def check(self, task: Task) -> None:
        if self.network.precision != "float32":
            raise ValueError("network runs in float64 here. Leave out its 'precision'.")
        dense_layers(self.network.build(task), task.raw_shape)

    def layers(self, train: Data) -> list[Dense]:
        layers = dense_layers(self.network.load(train).cpu(), train.x.shape[1:])
        return [Dense(*(v.to(train.x.device) for v in (d.weight, d.bias))) for d in layers]


class ReluModel(Model):
    examples_per_call = ReluMethod.examples_per_shard

    def __init__(self, layers: list[Dense]) -> None:
        self.layers = layers

    @abstractmethod
    def radius(self, x: Tensor, prediction: int) -> float:
        """Return the certified radius of one flattened example."""

    def scores(self, x: Tensor) -> Tensor:
        values = x.flatten(1).double()
        for depth, layer in enumerate(self.layers):
            values = (values.relu() if depth else values) @ layer.weight.T + layer.bias
        return values

    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        prediction = self.predict(x)
        radii = list(map(self.radius, x.flatten(1).double(), prediction.tolist()))
        return Certificate(prediction, SHRINK * x.new_tensor(radii, dtype=torch.float64))

    def margins(self, prediction: int) -> Dense:
        """Return a last layer that gives the prediction's lead over each other class."""
        last = self.layers[-1]
        others = [rival for rival in range(len(last.bias)) if rival != prediction]
        return Dense(*(v[prediction] - v[others] for v in (last.weight, last.bias)))


@torch.no_grad()
def dense_layers(network: nn.Module, shape: tuple[int, ...]) -> list[Dense]:
    stretches = [nn.Sequential()]
    for layer in _leaves(deepcopy(network).double()):
        if type(layer) is nn.ReLU:
            stretches.append(nn.Sequential())
        else:
            stretches[-1].append(layer)
    layers = []
    for stretch in stretches:
        bias = stretch(torch.zeros(1, *shape, dtype=torch.float64, device="cpu"))
        inputs, outputs = math.prod(shape), bias.numel()
        if inputs * max(inputs, outputs) > LARGEST:
            raise ValueError(
                f"network has a layer from {inputs:,} to {outputs:,} values, too large to bound. "
                "Use a smaller one, or gaussian_smoothing."
            )
        basis = torch.eye(inputs, dtype=torch.float64, device="cpu").reshape(-1, *shape)
        weight = (stretch(basis) - bias).flatten(1).T.contiguous()
        layers.append(Dense(weight, bias.flatten()))
        shape = bias.shape[1:]
    return layers


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    cls = type(module)
    hooked = module._forward_hooks or module._forward_pre_hooks
    known = cls.__name__ in AFFINE and cls.__module__.startswith(("torch.nn.", "harness."))
    if cls is nn.Sequential and not hooked:
        for child in module._modules.values():  # children() would skip a layer that is used twice
            yield from _leaves(child or nn.Identity())
    elif (known or cls is nn.ReLU) and not hooked:
        yield module
    else:
        raise ValueError(
            f"network has a {cls.__name__}{' with hooks' if hooked else ''}, which cannot be "
            "bounded. It must be an nn.Sequential of linear, convolutional, average-pooling, "
            "BatchNorm and ReLU layers."
        )
