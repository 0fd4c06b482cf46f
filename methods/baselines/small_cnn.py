from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import Data, Method, Model, Task, register, train_loop


@register("small_cnn", uses=["raw_inputs"])
class SmallCnn(Method):
    """Two strided convolutions and a linear layer, trained on the raw images with Adam."""

    example: ClassVar = {"width": 2, "epochs": 1}

    width: PositiveInt = 8
    """Channels of the first convolution; the second has twice as many."""
    epochs: PositiveInt = 5
    """Passes over the training examples."""
    batch_size: PositiveInt = 64
    """Examples in a batch."""
    lr: PositiveFloat = 0.01
    """Adam's learning rate."""

    def check(self, task: Task) -> None:
        if len(task.raw_shape) != 3:
            raise ValueError(
                f"it needs images of shape (channels, height, width), not {task.raw_shape}. "
                "Choose an image set, or a method that takes features."
            )

    def fit(self, train: Data) -> Model:
        x = train.x.float()
        channels, height, width = x.shape[1:]
        network = nn.Sequential(
            nn.Conv2d(channels, self.width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(self.width, 2 * self.width, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(2 * self.width * ((height + 3) // 4) * ((width + 3) // 4), train.n_classes),
        ).to(x.device)
        orders = (torch.randperm(len(x)).to(x.device) for _ in range(self.epochs))
        train_loop(
            torch.optim.Adam(network.parameters(), self.lr),
            lambda rows: nn.functional.cross_entropy(network(x[rows]), train.y[rows]),
            (rows for order in orders for rows in order.split(self.batch_size)),
        )
        return NetworkModel(network)


class NetworkModel(Model):
    def __init__(self, network: nn.Module) -> None:
        # In float64, so that rounding, which varies with the batch, does not decide a prediction.
        self.network = network.double().eval()

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        scores: Tensor = self.network(x.double())
        return scores.argmax(1)
