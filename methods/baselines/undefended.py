from contextlib import suppress
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from harness import Data, Method, Model, Network, register
from harness.methods.learners.predictor import Classifier
from harness.methods.tiny import TINY_MLP


@register("undefended")
class Undefended(Method):
    """A network as it is, with no certificate."""

    example: ClassVar[dict[str, Any]] = {"network": TINY_MLP}

    network: Network
    """The classifier."""

    def fit(self, train: Data) -> Model:
        network = self.network.load(train)
        return ScoringModel(self.network.executable(network, train), network)


class ScoringModel(Model):
    examples_per_call = 64

    def __init__(self, network: nn.Module, plain: nn.Module | None = None) -> None:
        self.network, self.plain = network, plain or network
        self.classifier: Classifier | None = None

    def features(self, x: Tensor) -> Tensor | None:
        with suppress(ValueError):  # it does not end in a linear layer
            self.classifier = self.classifier or Classifier.of(self.plain, x)
        return self.classifier.features(x) if self.classifier else None

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)

    def scores(self, x: Tensor) -> Tensor:
        try:
            scores: Tensor = self.network(x)
        except RuntimeError:  # such as a step through NumPy, which takes no tensor with a gradient
            scores = self.network(x.detach())
        return scores
