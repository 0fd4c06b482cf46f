from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from harness import Certificate, Data, Model, ThreatModel, register
from harness.methods.ridge.exact_ridge import Ridge, RidgeModel
from harness.methods.smoothing.chernoff import log_error
from harness.methods.smoothing.noise import LabelSmoothing, decide
from harness.threat_models import Flips, LabelFlips


@register(
    "smoothed_ridge",
    certifies=[LabelFlips],
    citation="Rosenfeld, Winston, Ravikumar and Kolter, 2020",
)
class SmoothedRidge(LabelSmoothing, Ridge):
    """Ridge regression's likeliest prediction under random label noise, bounded analytically."""

    def fit(self, train: Data) -> "SmoothedRidgeModel":
        return SmoothedRidgeModel(self, RidgeModel(train))


class SmoothedRidgeModel(Model):
    def __init__(self, smoothing: LabelSmoothing, ridge: RidgeModel) -> None:
        self.smoothing, self.ridge = smoothing, ridge

    def predict(self, x: Tensor) -> Tensor:
        return decide(*self._bound(x))

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return self.smoothing.claim(*self._bound(x), self.ridge.n_classes, len(self.ridge.y))

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        # Flips that change the plain classifier's answer only make this one abstain.
        return (replace(flips, enough=None) for flips in self.ridge.attack(x, threat))

    def _bound(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # Noise keeps the order of the expected scores, so only the plain winner can be bounded.
        ridge, q = self.ridge, self.smoothing.q
        winners, bounds = [], []
        for block, weights in ridge.blocks(x):
            winner, tie = ridge.predict(block), 2 * ridge.fitted_values(block)[1][:, 0]
            winners.append(winner)
            bounds.append(log_error(weights, ridge.y, winner, tie, q, ridge.n_classes))
        return torch.cat(winners), torch.cat(bounds)
