"""Base classes for learners that train a predictor by minimising objectives in turn."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import Backbone, Data, Method, Task
from harness.methods.learners.batches import Batch, BatchSource, ExampleBatches, source_of
from harness.methods.learners.descent import adam, lbfgs, linear_head
from harness.methods.learners.predictor import Classifier, Head, Predictor

Objective = Callable[[Batch], Tensor]


class Architecture(Method):
    """A linear head: on the inputs, on `hidden` layers, or on a backbone that is trained too."""

    example: ClassVar = {"steps": 100}

    hidden: list[PositiveInt] = Field([])
    """The width of each ReLU layer before the head; with none and no backbone, it is linear."""
    backbone: Backbone | None = None
    """A network, without its last layer, that is trained together with the head."""
    l2: NonNegativeFloat = 1e-4
    """The ℓ2 penalty: the mean loss gains l2 / 2 times the square of every weight and bias."""
    steps: PositiveInt = 1000
    """Steps of Adam or, where a linear model is fitted by L-BFGS, its most iterations."""
    lr: PositiveFloat | None = None
    """Adam's initial learning rate, with cosine decay; null is 0.01 if linear, else 0.001."""
    batch_size: PositiveInt = 256
    """Examples in a step, drawn equally from each group; a linear model uses all examples."""

    @property
    def linear(self) -> bool:
        return not (self.hidden or self.backbone)


class Learner(Architecture):
    """A subclass gives an objective, and runs on every architecture and on exact populations."""

    takes_population = True
    converges: ClassVar[bool] = True  # False if the objective changes with each call

    @abstractmethod
    def objective(self, source: BatchSource) -> Objective: ...

    def stages(self, source: BatchSource) -> list[tuple[int, Objective]]:
        """List (first step, objective) for each stage of training."""
        return [(0, self.objective(source))]

    def check(self, task: Task) -> None:
        if task.population and not self.linear:
            raise ValueError("only a linear head has an exact risk. Use mode: sample.")
        if not (task.n_train or task.population):
            raise ValueError("it needs training examples.")

    def fit(self, train: Data) -> Classifier:
        source = source_of(train)
        return self.minimise(train, source, self.stages(source))

    def minimise(
        self, train: Data, source: BatchSource, stages: list[tuple[int, Objective]]
    ) -> Classifier:
        predictor = self._predictor(train, source)

        def loss(objective: Objective) -> Tensor:
            if self.linear:
                batch = source.whole(predictor)
            else:
                assert isinstance(source, ExampleBatches)
                batch = source.draw(predictor, self.batch_size)
            return objective(batch) + self.l2 / 2 * predictor.squared_norm()

        ends = [*(start for start, _ in stages[1:]), self.steps]
        for (start, objective), end in zip(stages, ends, strict=True):
            if self.linear and self.converges:
                tolerance = 1e-7 if train.x.dtype == torch.float32 else 1e-10
                lbfgs(partial(loss, objective), predictor.head.coordinates, self.steps, tolerance)
            else:
                lr = self.lr or (0.01 if self.linear else 0.001)
                adam(partial(loss, objective), predictor, range(start, end), self.steps, lr)
        return Classifier(predictor.head.weights(), predictor.trunk)

    def _predictor(self, train: Data, source: BatchSource) -> Predictor:
        if self.linear:
            return Predictor(None, linear_head(source, train.n_classes, self.l2))
        trunk = nn.Sequential(*([self.backbone.load(train)] if self.backbone else []), nn.Flatten())
        sample = train.x[:1].float()
        widths = [trunk(sample).shape[1], *self.hidden]
        for inputs, outputs in pairwise(widths):
            # Drawn on the CPU, so that every device starts from the same weights.
            trunk.extend([nn.Linear(inputs, outputs, device="cpu").to(sample.device), nn.ReLU()])
        head = Head(widths[-1], train.n_classes, sample)
        return Predictor(trunk.requires_grad_(), head).train()


class Penalised(Learner):
    """The groups' mean risk, plus lam times a penalty on how they differ."""

    lam: NonNegativeFloat
    """The weight of the penalty."""
    warm_up: float = Field(0.5, ge=0, lt=1)
    """The fraction of the steps at which `lam` is capped at 1; a linear model ignores it."""

    @abstractmethod
    def penalty(self, batch: Batch) -> Tensor: ...

    def objective(self, source: BatchSource, lam: float | None = None) -> Objective:
        weight = self.lam if lam is None else lam

        def objective(batch: Batch) -> Tensor:
            risk = batch.by_group(batch.losses).mean()
            return risk + weight * self.penalty(batch) if weight else risk

        return objective

    def stages(self, source: BatchSource) -> list[tuple[int, Objective]]:
        if self.linear:  # not convex, and descent can stall at 0: start at ERM, raise lam tenfold
            powers = (10.0**k for k in range(math.ceil(math.log10(max(self.lam, 1)))))
            return [
                (0, self.objective(source, lam)) for lam in dict.fromkeys([0, *powers, self.lam])
            ]
        first = self.objective(source, min(self.lam, 1))
        return [(0, first), (round(self.warm_up * self.steps), self.objective(source))]

    def check(self, task: Task) -> None:
        super().check(task)
        if task.n_groups < 2:
            raise ValueError("it compares training groups, and there is only one.")
