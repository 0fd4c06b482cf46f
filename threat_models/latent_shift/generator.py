"""The model of Rosenfeld, Ravikumar and Risteski (2022) as a data set: x = A (noise + b)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor

from harness import MOST_DRAWN, Generated, InputError, Split, Splits

Vector = Annotated[list[Annotated[float, Field(ge=-1e6, le=1e6)]], Field(max_length=1024)]


@dataclass(frozen=True)
class Domain:
    mixing: Tensor  # A
    mean: Tensor  # b

    def draw(self, count: int, stream: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Draws inputs, and returns them with their latents."""
        latent = torch.from_numpy(stream.standard_normal((count, len(self.mean)))) + self.mean
        return latent @ self.mixing.T, latent


@dataclass(frozen=True)
class LatentModel:
    """The latent model, in float64. Training matrices are symmetric, so whitening undoes them."""

    coefficients: Tensor  # beta*
    domains: list[Domain]

    @cached_property
    def whitener(self) -> Tensor:
        """Averages the training domains' whitening matrices."""
        return torch.stack([domain.mixing.inverse() for domain in self.domains]).mean(0)

    @cached_property
    def subspaces(self) -> tuple[Tensor, Tensor]:
        """Returns orthonormal bases of the directions with mean 0 in every domain, and the rest."""
        means = torch.stack([domain.mean for domain in self.domains])
        axes, rank = torch.linalg.svd(means).Vh.T, int(torch.linalg.matrix_rank(means))
        return axes[:, rank:], axes[:, :rank]


class LatentDomains(Generated, kind="latent_domains"):
    """Domains that each move and stretch the same Gaussian latents, of which the label is one
    linear function. The test set is a new domain.
    """

    coefficients: Vector = Field([2, 0, 0, 0, 1, 0], min_length=2)
    """The true weights from the latents to the label; their number is the dimension."""
    means: list[Vector] = Field([[0, 0, 0, 0, 2, 0], [0, 0, 0, 0, 0, 2]], min_length=1)
    """The latent mean of each training domain; together they must not span all directions."""
    test_mean: Vector | None = None
    """The latent mean of the test domain; null is 0."""
    task: Literal["regression", "classification"] = "regression"
    """Whether the label is a number or one of two classes."""
    noise: NonNegativeFloat = 1.0
    """The standard deviation of a regression's label noise; classes have logistic noise."""
    n: int = Field(10_000, ge=2)
    """The number of examples in each training domain."""
    n_test: int = Field(10_000, ge=2)
    """The number of examples from the test domain, including its target data."""
    target_share: float = Field(0.5, ge=0, lt=1, strict=True)
    """The fraction of the test domain that is set aside as target data, for methods that adapt."""

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        d = len(self.coefficients)
        for key, means in (("means", self.means), ("test_mean", [self.test_mean or [0.0] * d])):
            if any(len(mean) != d for mean in means):
                raise InputError(f"a mean needs {d} numbers, as there are coefficients.", key)
        if not 0 < np.linalg.matrix_rank(self.means) < d:
            raise InputError("the means must span some directions, and not all.", "means")
        if (self.n * len(self.means) + self.n_test) * d > MOST_DRAWN:
            raise InputError("this data would take over 2 GiB. Lower 'n'.")
        return self

    def model(self) -> LatentModel:
        domains = [self._domain(number, mean) for number, mean in enumerate(self.means)]
        return LatentModel(torch.tensor(self.coefficients, dtype=torch.float64), domains)

    def read(self) -> Splits:
        model, count = self.model(), len(self.means)
        new = self._domain(count, self.test_mean or [0.0] * len(self.coefficients))
        sizes = [*[self.n] * count, self.n_test]
        domains = enumerate([*model.domains, new])
        drawn = (domain.draw(sizes[i], self._stream("latents", i)) for i, domain in domains)
        x, latent = zip(*drawn, strict=True)
        score, stream = torch.cat(latent) @ model.coefficients, self._stream("labels")
        if self.task == "regression":
            y = score + self.noise * torch.from_numpy(stream.standard_normal(len(score)))
        else:
            y = (score + torch.from_numpy(stream.logistic(size=len(score))) >= 0).long()
        group = torch.repeat_interleave(torch.tensor(sizes))
        train, test = (
            Split(torch.cat(x)[rows], y[rows], torch.arange(int(rows.sum())), group[rows])
            for rows in (group < count, group == count)
        )
        names = [*map(str, range(count)), "new"]
        return Splits("Latent domains", ["0", "1"], train, test, names, generator=model)

    def _domain(self, number: int, mean: list[float]) -> Domain:
        """Draws a domain: A = Q diag(u) Q', with Q a random rotation and u from 0.5 to 2."""
        stream, d = self._stream("mixing", number), len(mean)
        axes = torch.linalg.qr(torch.from_numpy(stream.standard_normal((d, d)))).Q
        mixing = axes * torch.from_numpy(stream.uniform(0.5, 2, d)) @ axes.T
        return Domain(mixing, torch.tensor(mean, dtype=torch.float64))
