"""The latent Gaussian model as a data set."""

import math
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from harness import MOST_DRAWN, Generated, InputError, Split, Splits
from harness.threat_models.interventions.world import Environment, World

Dimension = Annotated[int, Field(ge=1, le=4096)]


class LatentGaussian(Generated, kind="latent_gaussian"):
    """Two classes, with Gaussian features that are invariant and others that vary by environment,
    mixed together. More environments extend the same list.
    """

    d_c: Dimension = 3
    """The number of invariant features."""
    d_e: Dimension = 32
    """The number of environmental (spurious) features."""
    environments: Dimension = 6
    """The number of training environments."""
    mode: Literal["population", "sample"] = "sample"
    """Gives methods sampled examples, or the population's exact risks and moments."""
    n: int = Field(2000, ge=2)
    """The number of training examples in each environment, with `mode: sample`."""
    n_test: int = Field(10_000, ge=1)
    """The number of test examples in all, drawn from the training environments."""
    layers: int = Field(1, ge=1, le=5)
    """The depth of the mixing: 1 is a random matrix, and more have leaky ReLUs."""
    prior: float = Field(0.5, gt=0, lt=1)
    """The probability of the class +1."""
    signal: PositiveFloat = 1.5
    """The length of the invariant features' class mean; their noise has variance 1."""
    mean_variance: PositiveFloat = 10.0
    """The variance with which each coordinate of an environment's mean is drawn."""
    variance: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """The [low, high] from which an environment's noise variance is drawn uniformly."""
    smoothed: bool = True
    """Adds G G' to each environment's covariance, for a standard normal matrix G."""

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if self.mode == "population" and (self.layers > 1 or self.holdout):
            raise InputError("a population is exact only with layers: 1 and no holdout.", "mode")
        if self.variance[0] > self.variance[1]:
            raise InputError("a range is written [low, high]. Swap its ends.", "variance")
        d = self.d_c + self.d_e
        rows = self.environments * max(d, self.n * (self.mode == "sample")) + self.n_test
        if rows * d > MOST_DRAWN:
            raise InputError("this data would take over 2 GiB. Lower 'n', or a dimension.")
        return self

    def world(self) -> World:
        layers = [_mixing(self.d_c + self.d_e, self._stream("f", k)) for k in range(self.layers)]
        return World(
            prior=self.prior,
            invariant_mean=torch.ones(self.d_c).double() * self.signal / math.sqrt(self.d_c),
            invariant_deviation=1,
            environments=[self._environment(e) for e in range(self.environments)],
            layers=layers,
            typical_norm=math.sqrt(self.mean_variance * self.d_e),
            typical_deviation=math.sqrt(sum(self.variance) / 2 + self.smoothed * self.d_e),
        )

    def read(self) -> Splits:
        world, count, exact = self.world(), self.environments, self.mode == "population"
        test_sizes = [len(range(e, self.n_test, count)) for e in range(count)]
        return Splits(
            title="Latent Gaussian",
            class_names=["-1", "+1"],
            train=self._split(world, "train", [0] if exact else [self.n] * count),
            test=self._split(world, "test", test_sizes),
            group_names=list(map(str, range(count))),
            population=world.population() if exact else None,
            generator=world,
        )

    def _environment(self, number: int) -> Environment:
        stream, d = self._stream("environment", number), self.d_e
        mean = math.sqrt(self.mean_variance) * torch.from_numpy(stream.standard_normal(d))
        covariance = stream.uniform(*self.variance) * torch.eye(d, dtype=torch.float64)
        if self.smoothed:  # Chen et al., 2022
            factor = torch.from_numpy(stream.standard_normal((d, d)))
            covariance += factor @ factor.T
        return Environment(mean, covariance)

    def _split(self, world: World, name: str, sizes: list[int]) -> Split:
        x, y = [], []
        for number, size in enumerate(sizes):
            noise = world.noise(size, self._stream(name, number))
            environment = world.environments[number]
            x.append(world.inputs(noise, environment.mean, environment.root))
            y.append(noise.y)
        return Split.of(torch.cat(x), torch.cat(y), torch.repeat_interleave(torch.tensor(sizes)))


def _mixing(size: int, stream: np.random.Generator) -> Tensor:
    """Draws Q1 diag(u) Q2, with the Q uniformly random rotations and u from 0.5 to 2."""
    q, r = torch.linalg.qr(torch.from_numpy(stream.standard_normal((2, size, size))))
    first, second = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]
    mixing: Tensor = first * torch.from_numpy(stream.uniform(0.5, 2, size)) @ second
    return mixing
