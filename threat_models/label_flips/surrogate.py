"""Simple learners that stand in for a method of which only fit and predict are known.

Each predicts under any labelling, so that it can be compared with the method, and ranks flips.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from harness import Data, Latest, map_rows, row_blocks
from harness.threat_models.label_flips.flips import Flips

RIVALS = 9  # tried per surrogate, by falling score
MEAN_RIVALS, MEAN_STEPS = 3, 30  # of the greedy search on the nearest mean


def ridge_map(x: Tensor, l2: float) -> Tensor:
    """P = X (X'X + l2 I)^-1 in float64. Ridge regression weighs label i by (P x)_i at a point x."""
    x = x.flatten(1)
    gram = _gram(x)
    gram.diagonal().add_(l2)
    inverse, singular = torch.linalg.inv_ex(gram)
    if singular.bool() | ~(gram.isfinite() & inverse.isfinite()).all():
        raise ValueError(
            f"the inputs are too large beside l2 = {l2:g}: normalize them, or raise l2"
        )
    if len(x) < x.shape[1]:  # then (XX' + l2 I)^-1 X is the same, from a smaller system
        return torch.mm(inverse, x.double())
    return map_rows(lambda rows: rows.double() @ inverse, x)


def _gram(x: Tensor, centre: Tensor | float = 0.0) -> Tensor:
    """The smaller of XX' and X'X, in float64, after subtracting `centre` from each row."""
    if len(x) < x.shape[1]:
        x = x.double() - centre
        return x @ x.T
    blocks = (rows.double() - centre for rows in row_blocks(x))
    return reduce(torch.add, (rows.T @ rows for rows in blocks))


class Geometry:
    """What the surrogates share: the training data, and what follows from its inputs alone."""

    def __init__(self, train: Data) -> None:
        # Copies, as it outlives the job.
        self.x = map_rows(lambda rows: rows.to(torch.float64, copy=True), train.x.flatten(1))
        self.y, self.n_classes = train.y.clone(), train.n_classes
        self.neighbours = Latest[list[Tensor]]()  # of the inputs on which surrogates are compared
        self.mean, self.norms = self.x.mean(0), torch.linalg.vector_norm(self.x, dim=1)
        self.eigenvalue = float(self.norms.square().sum()) / min(self.x.shape) or 1.0  # the mean

    @cached_property
    def sums(self) -> Tensor:
        return self.class_sums(self.x, self.y)

    @cached_property
    def sizes(self) -> list[int]:
        return self.y.bincount(minlength=self.n_classes).tolist()

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor]:
        return _spectrum(self.x, 0.0)

    @cached_property
    def centred_spectrum(self) -> tuple[Tensor, Tensor]:
        return _spectrum(self.x, self.mean)

    def nearest(self, x: Tensor, cosine: bool, count: int | None = None) -> Tensor:
        """For each row of x, the nearest training examples in order: `count` of them, or all."""
        inner = x @ self.x.T
        near: Tensor = inner / self.norms.clamp(min=1e-300) if cosine else 2 * inner - self.norms**2
        if count and count < len(self.y) // 8:  # far quicker, though ties come in any order
            return near.topk(count).indices
        return near.argsort(descending=True, stable=True)[:, :count]

    def class_sums(self, values: Tensor, y: Tensor) -> Tensor:
        return values.new_zeros(self.n_classes, *values.shape[1:]).index_add_(0, y, values)

    def cheapest(self, weights: Tensor, winner: int) -> Flips:
        """The flips towards the cheapest rival, where class c scores sum_i weights_i [y_i = c]."""
        scores = self.class_sums(weights, self.y)
        first, *others = leading_rivals(scores, winner)
        best = Flips.ranked(weights, self.y, winner, first)
        # A flip cuts a margin by at most twice its weight, which rules out the far rivals.
        most = 2 * weights.abs().topk(best.enough or len(weights)).values.sum()
        within = (scores[winner] - scores <= most).tolist()
        near = [rival for rival in others if within[rival]]
        options = [best, *(Flips.ranked(weights, self.y, winner, rival) for rival in near)]
        return min(options, key=lambda flips: flips.enough or len(self.y))

    def in_order(self, order: Tensor, winner: int, rival: int) -> Flips:
        """The winner's examples in this order, then all the others, which turns any learner."""
        y = self.y[order]
        later = (y != winner).byte() + (y == rival).byte()
        index = order[later.argsort(stable=True)][: len(y) - self.sizes[rival]]
        return Flips(index, torch.full_like(index, rival))


def leading_rivals(scores: Tensor, winner: int) -> list[int]:
    return [c for c in scores.argsort(descending=True, stable=True).tolist() if c != winner][
        :RIVALS
    ]


def _spectrum(x: Tensor, centre: Tensor | float) -> tuple[Tensor, Tensor]:
    """The eigenvalues of X'X and its eigenvectors as columns, from the smaller Gram matrix."""
    wide = len(x) < x.shape[1]
    values, vectors = torch.linalg.eigh(_gram(x, centre))
    kept = values > 1e-12 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    return values, (x - centre).T @ vectors / values.sqrt() if wide else vectors


@dataclass(frozen=True)
class Surrogate(ABC):
    """Inputs are flat and in float64."""

    data: Geometry

    @abstractmethod
    def flips(self, x: Tensor, winner: int) -> Flips:
        """Towards the cheapest rival."""

    @abstractmethod
    def towards(self, x: Tensor, winner: int, rival: int) -> Flips: ...


@dataclass(frozen=True)
class RidgeSurrogate(Surrogate):
    penalty: float  # over the mean eigenvalue of X'X
    intercept: bool = False

    def weights(self, x: Tensor, sums: Tensor, counts: Tensor | int) -> Tensor:
        """The weight, at each x, of groups of training examples with these sums and counts."""
        data = self.data
        values, axes = data.centred_spectrum if self.intercept else data.spectrum
        x = x - data.mean if self.intercept else x
        shrunk = axes / (values + self.penalty * data.eigenvalue)
        weights: Tensor = torch.linalg.multi_dot([x, shrunk, axes.T, sums.T])
        if self.intercept:
            weights += (1 / len(data.y) - x @ (shrunk @ (axes.T @ data.mean)))[:, None] * counts
        return weights

    def flips(self, x: Tensor, winner: int) -> Flips:
        return self.data.cheapest(self.weights(x[None], self.data.x, 1)[0], winner)

    def towards(self, x: Tensor, winner: int, rival: int) -> Flips:
        return Flips.ranked(self.weights(x[None], self.data.x, 1)[0], self.data.y, winner, rival)


@dataclass(frozen=True)
class Neighbours(Surrogate):
    k: int
    cosine: bool

    def flips(self, x: Tensor, winner: int) -> Flips:
        data = self.data
        order = data.nearest(x[None], self.cosine)[0]
        votes = data.y[order[: self.k]].cpu().bincount(minlength=data.n_classes)
        # A lower class wins a tie, so it needs one vote fewer.
        strength = votes + (torch.arange(data.n_classes, device="cpu") < winner)
        rival = leading_rivals(strength, winner)[0]
        flips = data.in_order(order, winner, rival)
        return Flips(
            flips.index, flips.label, max(int(votes[winner] - strength[rival]), 0) // 2 + 1
        )

    def towards(self, x: Tensor, winner: int, rival: int) -> Flips:
        return self.data.in_order(self.data.nearest(x[None], self.cosine)[0], winner, rival)


@dataclass(frozen=True)
class NearestMean(Surrogate):
    def flips(self, x: Tensor, winner: int) -> Flips:
        means, _ = self._means(self.data.y)
        rivals = leading_rivals(-(x - means).norm(dim=1), winner)[:MEAN_RIVALS]
        options = (self.towards(x, winner, rival) for rival in rivals)
        return min(options, key=lambda flips: flips.enough or len(self.data.y))

    def _means(self, y: Tensor) -> tuple[Tensor, Tensor]:
        counts = y.bincount(minlength=self.data.n_classes).clamp(min=1)
        return self.data.class_sums(self.data.x, y) / counts[:, None], counts

    def towards(self, x: Tensor, winner: int, rival: int) -> Flips:
        """Takes a few of the best flips to first order, then moves the means, and so on."""
        data, y = self.data, self.data.y
        index, sides = y[:0], x.new_zeros(data.n_classes)
        sides[winner], sides[rival] = 1, -1
        # Other classes have no effect on this margin, so one of them stands for all.
        others = [c for c in range(min(data.n_classes, 3)) if c not in (winner, rival)]
        listed = y.new_tensor(sorted([winner, rival, *others[:1]]))
        for _ in range(MEAN_STEPS):
            means, counts = self._means(y)
            margin = -float(sides @ (x - means).square().sum(1)) / 2
            if margin < 0:
                return Flips(index, y[index], len(index) or None)
            # Example i adds (x - m)'(x_i - m) / n to the score -|x - m|^2 / 2 of a class.
            pulls = (x - means) * (sides / counts)[:, None]
            effects = data.x @ pulls[listed].T - (means * pulls).sum(1)[listed]
            least, column = effects.min(1)
            own, labels = (effects * (y[:, None] == listed)).sum(1), listed[column]
            gains = (own - least).index_fill(0, index, 0)
            gains, order = gains.sort(descending=True, stable=True)
            needed = int(((gains > 0) & (gains.cumsum(0) <= margin)).sum())
            chosen = order[: needed // 4 + 1]
            if gains[0] <= 0:
                break
            index, y = torch.cat([index, chosen]), y.index_put((chosen,), labels[chosen])
        return Flips(index, y[index])
