"""Ridge regression scores class c as s_c = sum_i a_i [y_i = c], with label-free weights a."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from pydantic import PositiveFloat
from torch import Tensor

from harness import Certificate, Data, Inputs, Method, Model, ThreatModel, register
from harness.methods.blocks import per_pass, per_product
from harness.methods.ridge.selection import safe_flips
from harness.threat_models import Flips, LabelFlips, ridge_map

BUFFER = 14_000_000  # weights at least: a buffer that is reused can be large, which is faster
TOO_LARGE = "the inputs are too large beside l2 = {:g}: normalize them, or raise l2"


class Ridge(Method):
    streams_data = True

    l2: PositiveFloat = 1.0
    """The ridge penalty, which is added to the diagonal of X'X."""

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        weights = ridge_map(inputs.x, self.l2)
        return {"map": weights, "tolerance": ridge_tolerance(weights)}


def ridge_tolerance(maps: Tensor) -> Tensor:
    """Rounding moves a score, or a sum of gains, by at most (n + d) eps sum_ij |P_ij x_j|."""
    relative = max(1e-10, 16 * sum(maps.shape[-2:]) * torch.finfo(torch.float64).eps)
    sizes: Tensor = torch.linalg.vector_norm(maps, 1, dim=-2)
    return relative * sizes


def ridge_maps(x: Tensor, l2: float) -> tuple[Tensor, Tensor]:
    """`ridge_map` of a batch of small training sets, and which of them have none. Theirs is 0."""
    wide = x.shape[1] < x.shape[2]
    gram = x @ x.mT if wide else x.mT @ x
    gram.diagonal(dim1=1, dim2=2).add_(l2)
    inverse, singular = torch.linalg.inv_ex(gram)
    failed = singular.bool() | ~(gram.isfinite() & inverse.isfinite()).flatten(1).all(1)
    return (inverse @ x if wide else x @ inverse).masked_fill_(failed[:, None, None], 0), failed


@register(
    "exact_ridge",
    certifies=[LabelFlips],
    citation="Mohgaonkar et al., 2026",
    paper="https://arxiv.org/abs/2604.11416",
)
class ExactRidge(Ridge):
    """Ridge regression on one-hot labels, with the exact number of flips that it withstands. A
    large penalty favours large classes.
    """

    def fit(self, train: Data) -> "RidgeModel":
        return RidgeModel(train)


class RidgeModel(Model):
    """Scores within a tolerance of the highest are tied, and a tie goes to the lowest class."""

    def __init__(self, train: Data) -> None:
        self.map, self.tolerance = train.prepared["map"], train.prepared["tolerance"]
        self.y, self.n_classes = train.y, train.n_classes
        zeros = self.map.new_zeros(self.n_classes, self.map.shape[1])
        self.coefficients = zeros.index_add_(0, self.y, self.map)

    def fitted_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each class's score, and each row's tolerance as a column."""
        x = x.flatten(1).double()
        scores, tolerance = x @ self.coefficients.T, x.abs() @ self.tolerance
        return scores, tolerance.clamp(min=1e-300).unsqueeze(1)

    def weights(self, x: Tensor) -> Tensor:
        return x.flatten(1).double() @ self.map.T

    def blocks(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield blocks of rows with their weights, in one reused buffer: allocation is slow."""
        rows = min(len(x), max(BUFFER // len(self.y), per_product(len(self.y), x)))
        buffer = self.map.new_empty(rows, len(self.y))
        for block in x.flatten(1).double().split(rows):
            yield block, torch.mm(block, self.map.T, out=buffer[: len(block)])

    def scores(self, x: Tensor) -> Tensor:
        return x.flatten(1).double() @ self.coefficients.T

    def predict(self, x: Tensor) -> Tensor:
        return winner(*self.fitted_values(x))

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        radii = [self._safe_flips(*block).amin(1) for block in self.blocks(x)]
        return Certificate(self.predict(x), torch.cat(radii))

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        weights = self.weights(x[None])
        cheapest = self._safe_flips(x[None], weights).min(1)
        safe, rival, own = torch.cat([*cheapest, self.predict(x[None])]).tolist()
        yield replace(Flips.ranked(weights[0], self.y, own, rival), enough=safe + 1)

    def flips_towards(self, x: Tensor, own: int, target: int) -> Flips:
        """Find flips that make `target` the prediction, as an attack on a vote of models needs."""
        weights, tolerance = self.weights(x[None]), self.fitted_values(x[None])[1]
        given = weights, self.y[None], self.y.new_full((1, 1), own), tolerance
        rows = torch.arange(len(self.y), device=x.device)[None]
        return next(flips_towards(target, self.n_classes, rows, *given))

    def turning_costs(self, x: Tensor) -> Tensor:
        """By row and class, the fewest flips with which that class catches up with the winner."""
        weights, (best, margins) = self.weights(x), self._margins(x)
        if self.n_classes > 2:  # a third class may push the winner out of a tie with a higher one
            higher = torch.arange(self.n_classes, device=x.device) > best
            margins = margins - 2 * self.fitted_values(x)[1] * higher
        most = weights.abs() + weights * (self.y == best)
        costs = []
        for rival, margin in enumerate(margins.T):
            gains = (most - weights * (self.y == rival)).sort(descending=True).values
            costs.append(1 + (gains.cumsum(1) < margin[:, None]).sum(1))
        return torch.stack(costs, 1)

    def _safe_flips(self, x: Tensor, weights: Tensor) -> Tensor:
        return safe_flips(weights, self.y, *self._margins(x))

    def _margins(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The winner, as a column, and its margin over each class."""
        scores, tolerance = self.fitted_values(x)
        best = winner(scores, tolerance).unsqueeze(1)
        classes = torch.arange(self.n_classes, device=x.device)
        # A lower class wins once the margin is down to the tolerance, and a higher one once it is
        # below minus that. Half a tolerance more, on the safe side, absorbs all rounding.
        slack = torch.where(classes < best, -1.5, 0.5) * tolerance
        return best, (scores.gather(1, best) - scores + slack).scatter(1, best, torch.inf)


def flips_towards(target: int, n_classes: int, *models: Tensor) -> Iterator[Flips]:
    """For each of several ridge models, flips that make `target` its prediction, or no flips.

    Given are their training examples, their weights at one input, their labels, their predictions
    and their tolerances, each with a row per model. Flips are ranked as in `Flips.ranked`.
    """
    size = per_pass(models[0].shape[1] * n_classes, models[0])
    for rows, weights, y, own, tolerance in zip(*(m.split(size) for m in models), strict=True):
        scores = weights.new_zeros(len(y), n_classes).scatter_add_(1, y, weights)
        gains = weights.abs() + weights * (y == own) - weights * (y == target)
        gains, order = gains.sort(descending=True, stable=True)
        moved = (weights.gather(1, order) * (gains > 0))[..., None]
        labels = torch.where(moved[..., 0] > 0, target, own)
        steps = moved.new_zeros(*y.shape, n_classes).scatter_add_(2, labels[..., None], moved)
        steps.scatter_add_(2, y.gather(1, order)[..., None], -moved)
        reached = winner(scores[:, None] + steps.cumsum_(1), tolerance[:, None]) == target
        counts = (reached.byte().argmax(1) + 1) * reached.any(1)
        for index, label, count in zip(rows.gather(1, order), labels, counts.tolist(), strict=True):
            yield Flips(index[:count], label[:count])


def winner(scores: Tensor, tolerance: Tensor) -> Tensor:
    return (scores >= scores.amax(-1, keepdim=True) - tolerance).byte().argmax(-1)
