"""Runs a network faster: at half precision, compiled, or with its layers merged."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

import torch
from torch import Tensor, nn


def agree(one: Tensor, other: Tensor) -> bool:
    """Tell whether scores differ by no more than rounding could explain."""
    return bool((one - other).abs().max() <= 1e-3 * other.abs().max())


class Autocast(nn.Module):
    """A network that takes and gives float32, and may compute in bfloat16."""

    def __init__(self, run: Callable[[Tensor], Tensor], bfloat16: bool) -> None:
        super().__init__()
        self.run, self.autocast = run, bfloat16

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            return self.run(x.float()).float()


class Executable(Autocast):
    def __init__(self, network: nn.Module, sample: Tensor, bfloat16: bool, compiled: bool) -> None:
        with torch.no_grad():
            expected = network(sample.clone())
            for speed_up in (_fold_batch_norm, channels_last):
                # Users' code may branch on its input, or call view(). Then skip this speed-up.
                with suppress(Exception):
                    faster = speed_up(deepcopy(network))
                    if all(map(agree, faster(sample.clone()), expected)):
                        network = faster
        super().__init__(torch.compile(network, dynamic=True) if compiled else network, bfloat16)


def _fold_batch_norm(network: nn.Module) -> nn.Module:
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()):
        return network
    from torch.fx.experimental.optimization import fuse

    return fuse(network, inplace=True).requires_grad_(False)


def channels_last(network: nn.Module) -> nn.Module:
    """The network in the layout whose convolutions are faster, where that is safe."""
    # In this layout, torch 2.14 on some CPUs corrupts memory in the backward pass of a strided
    # 1 x 1 convolution with few input channels. It was seen with 2 and 4; 16 leaves a margin.
    if any(
        layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < 16
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d)
    ):
        return network
    reordered: nn.Module = network.to(memory_format=torch.channels_last)
    return reordered
