from collections.abc import Iterator

import torch
from torch import Tensor

from harness import Certificate, Data, Model, ThreatModel, register
from harness.methods.ridge.exact_ridge import Ridge, RidgeModel
from harness.methods.smoothing.chernoff import log_error
from harness.methods.smoothing.noise import LabelSmoothing, kl_per_flip, rounded_up
from harness.threat_models import Flips, LabelFlips


@register(
    "smoothed_ridge",
    certifies=[LabelFlips],
    citation="Rosenfeld, Winston, Ravikumar and Kolter, 2020",
    paper="https://arxiv.org/abs/2002.03018",
)
class SmoothedRidge(LabelSmoothing, Ridge):
    """Ridge regression's likeliest prediction under random label noise, bounded analytically. A
    large penalty favours large classes.
    """

    def fit(self, train: Data) -> "SmoothedRidgeModel":
        return SmoothedRidgeModel(self, RidgeModel(train))


class SmoothedRidgeModel(Model):
    """Predicts as plain ridge regression does. A radius holds for it and for the smoothed one.

    The Chernoff bound can fail inside a radius that it certified, so `predict` does not use it.
    """

    def __init__(self, smoothing: LabelSmoothing, ridge: RidgeModel) -> None:
        self.smoothing, self.ridge = smoothing, ridge

    def predict(self, x: Tensor) -> Tensor:
        return self.ridge.predict(x)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        ridge = self.ridge
        winner, bound = self._bound(x)
        claim = self.smoothing.claim(winner, bound, ridge.n_classes, len(ridge.y))
        # For a margin M, the bound says E exp(-t (M - tie)) <= eps. By Donsker-Varadhan, after r
        # flips t (E M - tie) >= -ln eps - r KL, and E M is A - B times the plain margin. So that
        # stays above `tie` while r KL < -ln eps. A `tight` radius can go further: check it exactly.
        divergence = claim.radius.double() * kl_per_flip(self.smoothing.q, ridge.n_classes)
        unproved = (claim.radius > 0) & (divergence >= -rounded_up(bound))
        if unproved.any():
            exact = ridge.certify(x[unproved], threat).radius
            claim.radius[unproved] = claim.radius[unproved].minimum(exact)
        return claim

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        return self.ridge.attack(x, threat)

    def _bound(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # Noise keeps the order of the expected scores, so only the plain winner can be bounded.
        ridge, q = self.ridge, self.smoothing.q
        winners, bounds = [], []
        for block, weights in ridge.blocks(x):
            winner, tie = ridge.predict(block), 2 * ridge.fitted_values(block)[1][:, 0]
            winners.append(winner)
            bounds.append(log_error(weights, ridge.y, winner, tie, q, ridge.n_classes))
        return torch.cat(winners), torch.cat(bounds)
