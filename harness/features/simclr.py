"""Features learned from the suite's own training images, without labels (Chen et al., 2020)."""

from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from harness.contracts.method import Data, seed_globals
from harness.data import as_float
from harness.errors import InputError
from harness.features.step import Step
from harness.networks import Training, architectures, augmentation
from harness.networks.execution import channels_last
from harness.results.records import format_settings
from harness.utils.hardware import Precision, in_batches
from harness.utils.mapped import map_rows

PROJECTED = 128  # dimensions in which views are compared
WEIGHT_DECAY = 0.05


class Simclr(Step, kind="simclr"):
    """A ResNet that is trained so that two random views of one training image look alike."""

    width: PositiveInt = 64
    """Channels in the first of four stages; the output has 8 times as many features."""
    blocks: PositiveInt = 2
    """Residual blocks in each stage; 2, with a width of 64, makes a ResNet-18."""
    epochs: PositiveInt = 200
    """Passes over the training images."""
    batch_size: int = Field(512, ge=2)
    """Images in a batch, each of which gives two views."""
    lr: PositiveFloat = 0.002
    """AdamW's initial learning rate, which decays on a cosine schedule."""
    temperature: PositiveFloat = 0.5
    """The temperature of the contrastive (NT-Xent) loss."""
    mirror: bool = True
    """Includes horizontal flips in the augmentation; turn it off for digits or letters."""
    precision: Precision = "float32"
    """The precision of the training; `auto` is bfloat16 where the hardware gains."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the training of the features, whatever the suite's seeds are."""

    def describe(self) -> str:
        network = f"ResNet-{8 * self.blocks + 2} of width {self.width}"
        changed = self.model_dump(exclude={"width", "blocks", "epochs"}, exclude_defaults=True)
        said = filter(None, [network, f"{self.epochs} epochs", format_settings(changed)])
        return f"SimCLR on the training images ({', '.join(said)})"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        x = as_float(train.to(device)).float()
        if (
            x.ndim != 4
            or x.shape[1] not in (1, 3)
            or len(x) < 2
            or not 0 <= x.min() <= x.max() <= 1
        ):
            raise InputError(
                "simclr needs two or more training images with values in [0, 1], but its input "
                f"has shape {tuple(x.shape)}. Make it the first step, on an image set."
            )
        seed_globals(self.seed, x)
        encoder, width = self._encoder(x.shape[1]), 8 * self.width
        head = (
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, PROJECTED),
        )
        network = nn.Sequential(channels_last(nn.Sequential(encoder, *head).to(device)))
        shared = self.model_dump(exclude={"width", "blocks", "seed"})
        no_labels = torch.zeros(len(x), dtype=torch.long, device=device)
        data = Data(x=x, y=no_labels, n_classes=1, seed=self.seed, keeps=True)
        try:
            Contrastive(**shared, weight_decay=WEIGHT_DECAY).run(network, data, self.identity())
        except ValueError as error:
            raise InputError(f"simclr could not be trained: {error}") from error
        encoder, size = encoder.eval(), self.batch_size

        @torch.no_grad()
        def embed(block: Tensor) -> Tensor:
            return torch.cat(in_batches(encoder, as_float(block.to(device)).float(), size)).cpu()

        return map_rows(embed, train), map_rows(embed, test)

    def _encoder(self, channels: int) -> nn.Module:
        """He et al.'s four stages, with a stem for small images."""
        widths = [
            self.width,
            *(self.width << stage for stage in range(4) for _ in range(self.blocks)),
        ]
        return nn.Sequential(
            nn.Conv2d(channels, self.width, 3, padding=1, bias=False),
            nn.BatchNorm2d(self.width),
            nn.ReLU(inplace=True),
            *(architectures.Residual(*pair) for pair in pairwise(widths)),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )


class Contrastive(Training):
    kind: ClassVar[str] = "simclr"  # it trains no classifier, so it is not registered

    temperature: float
    mirror: bool

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        views = augmentation.simclr_views(torch.cat([x, x]), self.mirror)
        return contrastive_loss(network(views), self.temperature)


def contrastive_loss(z: Tensor, temperature: float) -> Tensor:
    """NT-Xent: each row must pick its other view, which is half of the rows away, from all."""
    z = normalize(z)
    similar = (z @ z.T / temperature).fill_diagonal_(-torch.inf)
    return cross_entropy(similar, torch.arange(len(z), device=z.device).roll(len(z) // 2))
