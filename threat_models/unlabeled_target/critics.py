"""Linear critics that agree with a classifier on the source and disagree with it on the target.

A weak critic makes the bound too small, so the inputs are standardised, the critics span a range of
rates, and small data still gets many steps. All train together, as one matrix product.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import one_hot, pad

from harness import Declared, InputError, format_settings
from harness.threat_models.unlabeled_target.losses import (
    Disagreement,
    agreement_slopes,
    disagreement_slopes,
)

FEWEST_STEPS = 4  # per epoch
TAIL = 0.005  # the share at either end of a column that is ignored when scaling it
FARTHEST = 8  # deviations
ROWS = 2048  # scored at once

Rate = TypeVar("Rate", float, Tensor)


@dataclass(frozen=True)
class Sample:
    x: Tensor
    predicted: Tensor  # by the classifier

    def __len__(self) -> int:
        return len(self.predicted)

    def __getitem__(self, rows: Tensor | slice) -> "Sample":
        return Sample(self.x[rows], self.predicted[rows])

    def one_hot(self, n_classes: int) -> Tensor:
        return one_hot(self.predicted.clamp(min=0), n_classes).float()


@dataclass(frozen=True)
class CriticProblem:
    """The critics' data, as (source, target) pairs. They never train on the held-out pair."""

    train: tuple[Sample, Sample]
    held: tuple[Sample, Sample]
    n_classes: int
    source_weight: float = 1  # of the source's disagreement, when critics are compared

    def strength(self, on_source: Rate, on_target: Rate) -> Rate:
        """How large a critic with these held-out disagreements makes the bound."""
        return on_target - self.source_weight * on_source

    def stronger(self, one: "Disagreements", other: "Disagreements") -> "Disagreements":
        return max(one, other, key=lambda each: self.strength(each.source, each.target))

    def strongest(self, on_source: Tensor, on_target: Tensor) -> "Disagreements":
        """Of several critics, each with a row that marks the examples on which it differs."""
        source, target = (marks.double().mean(1) for marks in (on_source, on_target))
        top = self.strength(source, target).argmax()
        return Disagreements(
            float(source[top]), float(target[top]), (on_source[top], on_target[top])
        )

    def with_predictions(self) -> "CriticProblem":
        """Appends the classifier's one-hot predictions, so that a linear critic can imitate it."""

        def extended(sample: Sample) -> Sample:
            own = math.sqrt(self.n_classes) * sample.one_hot(self.n_classes)  # deviation about 1
            return Sample(torch.cat([sample.x, own], 1), sample.predicted)

        (a, b), (c, d) = (map(extended, pair) for pair in (self.train, self.held))
        return replace(self, train=(a, b), held=(c, d))


@dataclass(frozen=True)
class Disagreements:
    """The shares of held-out examples on which one critic differs from the classifier."""

    source: float = 0
    target: float = 0
    marks: tuple[Tensor, Tensor] | None = field(default=None, compare=False)  # those examples
    stability: float = 1  # of the training that found it

    @property
    def discrepancy(self) -> float:
        return self.target - self.source


class Critics(Declared):
    """The linear critics that DIS2 trains to disagree with the classifier on the target alone."""

    loss: Disagreement = "disagreement"
    """The critics' loss on the target: that of DIS2, negated cross-entropy, or that of D-BAT."""
    inputs: Literal["features", "logits"] = "features"
    """What the critics read; logits give a tighter bound under a stronger assumption."""
    components: PositiveInt | None = None
    """Keeps only so many of the source's principal components; null keeps all inputs."""
    narrower: list[PositiveInt] = Field([], max_length=8)
    """Also tries critics on so many principal components of the features. The tightest bound whose
    critics trained stably is kept, and alpha is shared among all.
    """
    stability: float = Field(0.95, gt=0, le=1)
    """The least stability of `narrower` critics: their best agreement on the source, over the
    length of the path that led to it.
    """
    tilts: bool = True
    """Also tries the classifier's own logits as a critic, with a direction that tells the domains
    apart added to one class.
    """
    count: int = Field(30, ge=1, le=1000)
    """How many critics are trained, of which the strongest sets the bound."""
    epochs: int = Field(50, ge=1, le=100_000)
    """Passes over the larger domain, each of at least four steps."""
    batch_size: PositiveInt = 256
    """Examples from each of the two domains in a step."""
    lr: tuple[PositiveFloat, PositiveFloat] = (0.003, 0.1)
    """AdamW's learning rates for the first critic and the last, log-spaced in between."""
    weight_decay: NonNegativeFloat = 5e-4
    """AdamW's weight decay."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.lr[0] > self.lr[1]:
            raise InputError("a range is written [low, high]. Swap its ends.", "lr")
        return self

    @property
    def name(self) -> str:
        own = format_settings(self.model_dump(exclude_defaults=True))
        return f"DIS2 ({own})" if own else "DIS2"

    def strongest(self, problem: CriticProblem, seed: int) -> Disagreements:
        """Trains on a standardised problem, and returns the largest held-out discrepancy.

        A maximum over critics and epochs can only raise the bound, so it needs no correction.
        """
        generator = torch.Generator().manual_seed(seed)
        weights = self.start(problem, generator)  # (critics, classes, inputs)
        rates = self.rates.to(weights)[:, None, None]
        # AdamW's steps do not depend on the gradient's scale, so a factor on the weights is a rate.
        raw = weights / rates
        optimiser = torch.optim.AdamW([raw], 1, weight_decay=0, fused=True)
        best, agreements = Disagreements(), []
        for epoch in self.batches(problem, generator):
            for source, target in epoch:
                raw.grad = self._gradient(raw * rates, source, target)
                raw *= 1 - rates * self.weight_decay
                optimiser.step()
            marks = [_disagreement(raw, sample) for sample in problem.held]
            agreements.append(1 - marks[0].double().mean(1))
            best = problem.stronger(best, problem.strongest(*marks))
        if not raw.isfinite().all():
            raise ArithmeticError("the critics diverged, so they bound nothing. Lower their 'lr'.")
        return replace(best, stability=_stability(torch.stack(agreements, 1)))

    @property
    def rates(self) -> Tensor:
        low, high = map(math.log, self.lr)
        return torch.linspace(low, high, self.count, device="cpu").exp()

    def standardise(self, problem: CriticProblem) -> CriticProblem:
        """Standardises the inputs by the training halves alone, and appends a constant 1."""
        source, target = (sample.x for sample in problem.train)
        axes = None
        if self.components:
            axes = torch.linalg.svd(source - source.mean(0), False).Vh[: self.components].T

        def project(x: Tensor) -> Tensor:
            return x if axes is None else x @ axes

        both = project(torch.cat([source, target]))
        # Clip outliers so that they do not set the scale, unless the column is mostly constant.
        ordered, tail = both.sort(0).values, int(TAIL * len(both))
        clipped = both.clamp(ordered[tail], ordered[-1 - tail])
        clipped = torch.where(ordered[tail] < ordered[-1 - tail], clipped, both)
        mean, deviation = clipped.mean(0), clipped.std(0, correction=0)
        deviation = torch.where(deviation > 1e-9 * mean.abs(), deviation, torch.inf)

        def standard(sample: Sample) -> Sample:
            x = ((project(sample.x) - mean) / deviation).clamp(-FARTHEST, FARTHEST)
            x = pad(x, (0, 1), value=1)
            return Sample(x.float(), sample.predicted.to(x.device))

        (a, b), (c, d) = (map(standard, pair) for pair in (problem.train, problem.held))
        return replace(problem, train=(a, b), held=(c, d))

    def start(self, problem: CriticProblem, generator: torch.Generator) -> Tensor:
        x = problem.train[0].x
        shape = (self.count, problem.n_classes, x.shape[1])
        uniform = torch.rand(shape, generator=generator, device="cpu").to(x.device)
        return (2 * uniform - 1) / math.sqrt(x.shape[1])

    def batches(
        self, problem: CriticProblem, generator: torch.Generator
    ) -> Iterator[Iterator[tuple[Sample, Sample]]]:
        """Yields each epoch's batches. The smaller domain repeats until the larger one is done."""
        steps = max(math.ceil(max(map(len, problem.train)) / self.batch_size), FEWEST_STEPS)

        def batched(sample: Sample) -> list[Sample]:
            size = min(self.batch_size, len(sample))
            passes = range(math.ceil(steps * size / len(sample)))
            order = [torch.randperm(len(sample), generator=generator, device="cpu") for _ in passes]
            return [sample[rows] for rows in torch.cat(order).split(size)[:steps]]

        for _ in range(self.epochs):
            yield zip(batched(problem.train[0]), batched(problem.train[1]), strict=True)

    def _gradient(self, weights: Tensor, source: Sample, target: Sample) -> Tensor:
        """Returns the gradient of mean source cross-entropy plus mean target disagreement loss."""
        gradient = torch.zeros_like(weights).flatten(0, 1)
        for sample in (source, target):
            logits = weights @ sample.x.T
            own = sample.one_hot(weights.shape[1]).T[None].contiguous()
            if sample is source:
                slopes = agreement_slopes(logits, own)
            else:
                slopes = disagreement_slopes(logits, own, self.loss)
            gradient.addmm_(slopes.flatten(0, 1), sample.x, alpha=1 / len(sample))
        return gradient.view_as(weights)


def _stability(agreements: Tensor) -> float:
    """The paper's cumulative ℓ1 ratio, from a row for each critic. It is 1 if none fell back."""
    path = agreements.diff(prepend=0 * agreements[:, :1]).abs().cumsum(1)
    peak, epoch = agreements.max(1)
    return float((peak / path.gather(1, epoch[:, None])[:, 0]).nan_to_num(0).min())


def _disagreement(weights: Tensor, sample: Sample) -> Tensor:
    """Marks where each critic differs. Every class differs from an abstention."""
    answers = [(weights @ x.T).max(1).indices for x in sample.x.split(ROWS)]
    return torch.cat(answers, 1) != sample.predicted
