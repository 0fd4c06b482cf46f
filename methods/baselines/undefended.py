import torch
from torch import Tensor, nn

from harness import Data, Method, Model, Network, register


@register("undefended")
class Undefended(Method):
    """A network as it is, with no certificate."""

    network: Network

    def fit(self, train: Data) -> Model:
        return ScoringModel(self.network.executable(self.network.load(train), train))


class ScoringModel(Model):
    examples_per_call = 64

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)

    def scores(self, x: Tensor) -> Tensor:
        scores: Tensor = self.network(x)
        return scores
