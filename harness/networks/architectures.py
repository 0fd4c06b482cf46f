"""Architectures that need no library."""

import math
from collections import OrderedDict
from itertools import pairwise

import torch
from pydantic import Field, PositiveInt, field_validator
from scipy.special import bdtr
from torch import Tensor, nn

from harness.contracts.method import Data
from harness.networks.network import Network, Statistics

CIFAR_STATISTICS = [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]  # Cohen et al.'s values
COMPARED = 256  # training images on which a checkpoint's normalisation is checked


class Mlp(Network, kind="mlp"):
    """Fully connected ReLU layers; with no hidden ones, a linear classifier."""

    hidden: list[PositiveInt] = Field([256])
    """The width of each hidden layer; an empty list makes a linear classifier."""

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in pairwise([math.prod(shape), *self.hidden, n_classes]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers[:-1]), None


class Cnn(Network, kind="cnn"):
    """Two strided convolutions and two linear layers, with ReLUs (Wong and Kolter, 2018)."""

    width: PositiveInt = 16
    """Channels of the first convolution; the second has twice as many."""
    hidden: PositiveInt = 100
    """The width of the hidden linear layer."""
    batch_norm: bool = False
    """Puts BatchNorm before each ReLU."""

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        if len(shape) != 3 or min(shape[1:]) < 4:
            raise ValueError(f"a cnn needs images of 4x4 pixels or more, not shape {shape}.")
        channels, height, width = shape

        def activation(norm: nn.Module) -> list[nn.Module]:
            return [norm, nn.ReLU(inplace=True)] if self.batch_norm else [nn.ReLU(inplace=True)]

        body = nn.Sequential(
            nn.Conv2d(channels, self.width, 4, stride=2, padding=1),
            *activation(nn.BatchNorm2d(self.width)),
            nn.Conv2d(self.width, 2 * self.width, 4, stride=2, padding=1),
            *activation(nn.BatchNorm2d(2 * self.width)),
            nn.Flatten(),
            nn.Linear(2 * self.width * (height // 4) * (width // 4), self.hidden),
            *activation(nn.BatchNorm1d(self.hidden)),
            nn.Linear(self.hidden, n_classes),
        )
        return body, None


class CifarResnet(Network, kind="cifar_resnet"):
    """He et al.'s ResNet for 32x32 images, laid out as Cohen et al.'s checkpoints are."""

    depth: int = Field(110, ge=8)
    """The number of layers, of the form 6 k + 2, such as 20 or 110."""

    @field_validator("depth")
    @classmethod
    def _whole_blocks(cls, depth: int) -> int:
        if depth % 6 != 2:
            raise ValueError("should be 6 k + 2, such as 20 or 110")
        return depth

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        layers = OrderedDict[str, nn.Module](
            conv1=_convolution(3, 16, 3), bn1=nn.BatchNorm2d(16), relu=nn.ReLU(inplace=True)
        )
        for stage, (inputs, outputs) in enumerate(pairwise([16, 16, 32, 64]), start=1):
            rest = (Residual(outputs, outputs) for _ in range(self.depth // 6 - 1))
            layers[f"layer{stage}"] = nn.Sequential(Residual(inputs, outputs), *rest)
        layers.update(pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(64, n_classes))
        return nn.Sequential(layers), CIFAR_STATISTICS

    def load(self, train: Data) -> nn.Sequential:
        network = super().load(train)
        if self.checkpoint and not (self.std or self.train or self.headless) and train.keeps:
            _check_deviation(network[-2:], train.x[:COMPARED].float(), train.y[:COMPARED])
        return network


@torch.no_grad()
def _check_deviation(network: nn.Module, x: Tensor, y: Tensor) -> None:
    """Salman et al. only centre their inputs, and their files look just like Cohen et al.'s."""
    normalise, body = network.children()
    divided, centred = (
        body(z).argmax(1) == y for z in (normalise(x), x - normalise.get_buffer("mean"))
    )
    # A sign test, on the images that only one of the two gets right.
    wins, losses = int((centred & ~divided).sum()), int((divided & ~centred).sum())
    if wins > losses and bdtr(losses, wins + losses, 0.5) < 1e-4:
        raise ValueError(
            f"the checkpoint gets {int(centred.sum())} of {len(y)} training images right if they "
            f"are only centred, as in Salman et al.'s code, and {int(divided.sum())} with the "
            "usual normalisation. Set the network's std: [1, 1, 1]"
        )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs  # the image halves where the channels double
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return change.add_(self.downsample(x)).relu_()


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
