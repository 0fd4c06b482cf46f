"""Batches of weighted model outputs, from examples or from an exact population."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness import Data, Population
from harness.methods.learners.predictor import Predictor, logits

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
ROWS_PER_INPUT = 16  # the second moment is only a preconditioner, so a rough one will do

Minibatches = list[tuple[Tensor, Tensor]]  # inputs and labels, for each training group


@dataclass(frozen=True)
class Batch:
    features: Tensor  # the trunk's output; without a trunk, the learned logits
    logits: Tensor
    y: Tensor
    group: Tensor  # from 0, and none is missing
    weight: Tensor  # sums to 1, and within each group to its share
    shares: Tensor  # each group's share of the training data
    drawn: bool = False  # if sampled, each group's even and odd rows are independent halves

    @cached_property
    def log_chances(self) -> Tensor:
        return self.logits.T.log_softmax(0).T

    @cached_property
    def losses(self) -> Tensor:
        if self.y.is_floating_point():
            return (self.logits[:, 1] - self.y).square() / 2
        return -self.log_chances.T.gather(0, self.y[None])[0]

    def mean(self, values: Tensor) -> Tensor:
        return (self.weight * values).sum()

    def by_group(self, values: Tensor) -> Tensor:
        """Return the mean of the values in each group."""
        return (
            torch.zeros_like(self.shares).index_add(0, self.group, self.weight * values)
            / self.shares
        )


class BatchSource(ABC):
    """Training data, as a source of batches."""

    shares: Tensor
    sizes: Tensor  # of the groups

    @abstractmethod
    def whole(self, predictor: Predictor) -> Batch: ...

    @abstractmethod
    def second_moment(self) -> Tensor:
        """Estimate E[x x'], where x is an input with a 1 appended."""


class ExampleBatches(BatchSource):
    def __init__(self, x: Tensor, y: Tensor, group: Tensor | None) -> None:
        self.x, self.y = x, y
        named = torch.zeros_like(y, dtype=torch.long) if group is None else group
        _, self.group, self.sizes = named.unique(return_inverse=True, return_counts=True)
        self.shares = self.sizes.double() / len(y)

    def whole(self, predictor: Predictor) -> Batch:
        weight = self.shares.new_full((1,), 1 / len(self.y)).expand(len(self.y))
        return Batch(*self._outputs(predictor, self.x), self.y, self.group, weight, self.shares)

    def draw(self, size: int) -> Minibatches:
        """Sample equally many examples from each group."""
        each = 2 * max(size // (2 * len(self.sizes)), 1)
        places = torch.randint(2**62, (len(self.sizes), each), device=self.y.device)
        starts = self.sizes.cumsum(0) - self.sizes
        rows = self._by_group[starts[:, None] + places % self.sizes[:, None]]
        return list(zip(self.x[rows], self.y[rows], strict=True))

    def batch(self, predictor: Predictor, minibatches: Minibatches) -> Batch:
        """Their outputs, weighted to match the groups' shares."""
        x, y = map(torch.cat, zip(*minibatches, strict=True))
        each = len(y) // len(minibatches)
        group = torch.arange(len(y), device=y.device) // each
        weight = self.shares[group] / each
        return Batch(*self._outputs(predictor, x), y, group, weight, self.shares, drawn=True)

    def second_moment(self) -> Tensor:
        x = self.x.flatten(1)
        stride = max(len(x) // (ROWS_PER_INPUT * max(x.shape[1], 200)), 1)
        x = pad(x[::stride].double(), (0, 1), value=1)
        return (x.T @ x).div(len(x))

    @cached_property
    def _by_group(self) -> Tensor:
        return torch.argsort(self.group, stable=True)

    def _outputs(self, predictor: Predictor, x: Tensor) -> tuple[Tensor, Tensor]:
        features = predictor.trunk(x.float()) if predictor.trunk else x.flatten(1)
        scores = logits(predictor.head.weights(), features)
        return features if predictor.trunk else scores[:, int(predictor.head.binary) :], scores


class Quadrature(BatchSource):
    """An exact population as Gauss-Hermite nodes: the logit is Gaussian per group and class."""

    def __init__(self, population: Population) -> None:
        self.population, prior = population, population.prior
        groups, device = len(population.mean), prior.device
        self.shares = prior.new_full((groups,), 1 / groups)
        self.sizes = torch.full_like(self.shares, torch.inf)
        self.nodes, weights = prior.new_tensor(NODES), prior.new_tensor(WEIGHTS / WEIGHTS.sum())
        self.weight = (self.shares[:, None, None] * prior[:, None] * weights).flatten()
        cells = torch.arange(2 * groups, device=device).repeat_interleave(len(NODES))
        self.group, self.y = cells // 2, cells % 2

    def whole(self, predictor: Predictor) -> Batch:
        weights = predictor.head.weights()[1]
        w, bias = weights[:-1], weights[-1]
        # At w = 0 the root has no gradient, and the risk has none through it either.
        deviation = (self.population.covariance @ w @ w).clamp(min=1e-30).sqrt()
        t = (self.population.mean @ w + bias)[:, :, None] + deviation[:, None, None] * self.nodes
        scores = pad(t.reshape(1, -1), (0, 0, 1, 0)).T
        return Batch(scores[:, 1:], scores, self.y, self.group, self.weight, self.shares)

    def second_moment(self) -> Tensor:
        mean = pad(self.population.mean, (0, 1), value=1)
        between = torch.einsum("k,gki,gkj->ij", self.population.prior, mean, mean) / len(mean)
        return between + pad(self.population.covariance.mean(0), (0, 1, 0, 1))


def source_of(train: Data) -> BatchSource:
    if train.population:
        return Quadrature(train.population)
    return ExampleBatches(train.x, train.y, train.group)
