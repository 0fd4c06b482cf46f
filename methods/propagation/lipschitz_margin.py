import math

import torch
from torch import Tensor

from harness import Data, register
from harness.methods.propagation.relu_network import Dense, ReluMethod, ReluModel
from harness.threat_models import L2Ball


@register("lipschitz_margin", certifies=[L2Ball], citation="Tsuzuku, Sato and Sugiyama, 2018")
class LipschitzMargin(ReluMethod):
    """A small ReLU network's margin, over the product of its layers' spectral norms."""

    def fit(self, train: Data) -> "LipschitzModel":
        return LipschitzModel(self.layers(train))


class LipschitzModel(ReluModel):
    def __init__(self, layers: list[Dense]) -> None:
        super().__init__(layers)
        # By SVD: power iteration approaches a norm from below, and would overclaim.
        self.stretch = math.prod(float(torch.linalg.svdvals(d.weight)[0]) for d in layers[:-1])

    def radius(self, x: Tensor, prediction: int) -> float:
        """Return min over rivals of lead / (|w_prediction - w_rival| stretch)."""
        scores = self.scores(x[None])[0]
        leads = scores[prediction] - torch.cat([scores[:prediction], scores[prediction + 1 :]])
        steepness = self.stretch * self.margins(prediction).weight.norm(dim=1)
        return float(torch.where(leads > 0, leads / steepness, 0).min())
