"""Rankings of flips from the data alone, for a method of which only fit and predict are known."""

import torch
from torch import Tensor

from harness import Data
from harness.threat_models.label_flips.flips import Flips

PENALTIES = (10.0, 0.01)  # as multiples of the mean eigenvalue of X'X: a smooth fit, and a sharp
RIVALS = 3  # tried per surrogate, by falling score


def ridge_map(x: Tensor, l2: float) -> Tensor:
    """P = X (X'X + l2 I)^-1 in float64. Ridge regression weighs label i by (P x)_i at a point x."""
    x = x.flatten(1).double()
    wide = len(x) < x.shape[1]  # then (XX' + l2 I)^-1 X is the same, from a smaller system
    gram = x @ x.T if wide else x.T @ x
    gram.diagonal().add_(l2)
    inverse, singular = torch.linalg.inv_ex(gram)
    if singular or not (gram.isfinite().all() and inverse.isfinite().all()):
        raise ValueError(
            f"the inputs are too large beside l2 = {l2:g}: normalize them, or raise l2"
        )
    weights: Tensor = inverse @ x if wide else x @ inverse
    return weights


class Surrogate:
    def __init__(self, train: Data) -> None:
        self.x, self.y, self.n_classes = train.x.flatten(1), train.y, train.n_classes
        self.norms = torch.linalg.vector_norm(self.x, dim=1, dtype=torch.float64).square()
        eigenvalue = float(self.norms.sum()) / min(self.x.shape) or 1.0
        self.maps = [ridge_map(self.x, penalty * eigenvalue).float() for penalty in PENALTIES]

    def rankings(self, x: Tensor, winner: int) -> list[Flips]:
        x = x.flatten()
        ridges = [self._by_ridge(weights @ x.float(), winner) for weights in self.maps]
        return [*(flips for flips, _ in ridges), self._by_nearness(x, winner, ridges[0][1])]

    def _by_ridge(self, weights: Tensor, winner: int) -> tuple[Flips, int]:
        """Flips towards the surrogate's cheapest rival, and that rival."""
        scores = weights.new_zeros(self.n_classes).index_put_((self.y,), weights, accumulate=True)
        rivals = [c for c in scores.argsort(descending=True, stable=True).tolist() if c != winner]
        options = [(Flips.ranked(weights, self.y, winner, o), o) for o in rivals[:RIVALS]]
        return min(options, key=lambda option: option[0].enough or 0)

    def _by_nearness(self, x: Tensor, winner: int, rival: int) -> Flips:
        """The winner's nearest examples, then all the others, which turns any learner."""
        nearest = (self.norms - 2 * (self.x @ x)).argsort(stable=True)
        y = self.y[nearest]
        index = torch.cat([nearest[y == winner], nearest[(y != winner) & (y != rival)]])
        return Flips(index, torch.full_like(index, rival))
