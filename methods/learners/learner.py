"""Base classes for learners that train a predictor by minimising objectives in turn."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness import Backbone, Data, Method, Task, domainbed_views, in_training
from harness.methods.learners.batches import (
    Batch,
    BatchSource,
    ExampleBatches,
    Minibatches,
    source_of,
)
from harness.methods.learners.descent import ADVICE, adam, cosine, lbfgs, linear_head
from harness.methods.learners.predictor import Classifier, Head, Predictor
from harness.methods.learners.state import TrainingState

Objective = Callable[[Batch], Tensor]
Stages = list[tuple[int, Objective]]  # each with its first step

CHECK_EVERY = 100  # steps between checks of the weights, each of which waits for the GPU
# Its defaults for the image data sets with three training domains.
DOMAINBED = {"lr": 5e-5, "l2": 0, "steps": 5001, "batch_size": 96, "checkpoint_every": 300}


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

    preset: Literal["domainbed"] | None = None
    """Trains a backbone as DomainBed does: with its augmentation, frozen BatchNorm and a constant
    rate, and with its defaults for the other keys and for `select`.
    """
    checkpoint_every: PositiveInt | None = None
    """Steps between the checkpoints of a network, of which `select` picks one."""
    stop_at: PositiveInt | None = None
    """Ends a network's training at this step, on the schedule of all `steps`."""

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, keys: Any) -> Any:
        return DOMAINBED | keys if isinstance(keys, dict) and keys.get("preset") else keys

    @property
    def linear(self) -> bool:
        return not (self.hidden or self.backbone)

    def usual_rule(self) -> str:
        if self.stop_at or not self.checkpoint_every:
            return ""
        return "domain_average" if self.preset else "training_domain"

    def check(self, task: Task) -> None:
        if self.preset and not (self.backbone and len(task.raw_shape) == 3):
            raise ValueError("preset: domainbed needs images, and a 'backbone' to train.")
        if (self.stop_at or 0) > self.steps:
            raise ValueError("stop_at lies past the last of its 'steps'.")


class Learner(Architecture):
    """A subclass gives an `objective`, which also runs on exact populations, or an `update`."""

    takes_population = True
    converges: ClassVar[bool] = True  # False if the objective changes with each call

    def objective(self, source: BatchSource) -> Objective:
        return lambda batch: batch.by_group(batch.losses).mean()

    def update(self, state: TrainingState, minibatches: Minibatches) -> None:
        """One step of training, on a minibatch from each training group."""
        state.descend(state.loss(minibatches))

    def stages(self, source: BatchSource) -> Stages:
        return [(0, self.objective(source))]

    @property
    def full_batch(self) -> bool:
        return self.linear and type(self).update is Learner.update

    def check(self, task: Task) -> None:
        super().check(task)
        if task.population and not self.full_batch:
            raise ValueError("only a linear head has an exact risk. Use mode: sample.")
        if not (task.n_train or task.population):
            raise ValueError("it needs training examples.")
        if self.full_batch and (self.checkpoint_every or self.stop_at):
            raise ValueError("a linear head is fitted to convergence, and has no checkpoints.")

    def fit(self, train: Data) -> Classifier:
        source = source_of(train)
        return self.minimise(train, source, self.stages(source))

    def minimise(self, train: Data, source: BatchSource, stages: Stages) -> Classifier:
        if not self.full_batch:
            assert isinstance(source, ExampleBatches)
            return self._by_updates(train, source, stages)
        predictor = Predictor(None, linear_head(source, train.n_classes, self.l2))

        def loss(objective: Objective) -> Tensor:
            return objective(source.whole(predictor)) + self.l2 / 2 * predictor.squared_norm()

        for steps, objective in self._spans(stages):
            if self.converges:
                tolerance = 1e-7 if train.x.dtype == torch.float32 else 1e-10
                lbfgs(partial(loss, objective), predictor.head.coordinates, self.steps, tolerance)
            else:
                adam(partial(loss, objective), predictor, steps, self.steps, self.lr or 0.01)
        return Classifier(predictor.head.weights())

    def _spans(self, stages: Stages) -> Iterator[tuple[range, Objective]]:
        ends = [*(start for start, _ in stages[1:]), self.steps]
        for (start, objective), end in zip(stages, ends, strict=True):
            yield range(start, min(end, self.stop_at or end)), objective

    def _by_updates(self, train: Data, source: ExampleBatches, stages: Stages) -> Classifier:
        predictor, lr = self._predictor(train), self.lr or (0.01 if self.linear else 0.001)
        assert predictor.trunk
        in_training(predictor, freeze_batch_norm=bool(self.preset))
        memory, earlier = dict[str, Any](), dict[int, Classifier]()

        def loss(objective: Objective, minibatches: Minibatches) -> Tensor:
            return objective(source.batch(predictor, minibatches))

        def current() -> Classifier:
            trunk = None if self.linear else deepcopy(predictor.trunk)
            return Classifier(predictor.head.weights().clone(), trunk)

        for steps, objective in self._spans(stages):  # each starts Adam afresh
            optimiser = torch.optim.Adam(predictor.parameters(), lr, weight_decay=self.l2)
            parts = predictor.trunk, predictor.head, optimiser, partial(loss, objective)
            for step in steps:
                optimiser.param_groups[0]["lr"] = lr * (
                    1 if self.preset else cosine(step, self.steps)
                )
                minibatches = [(x.float(), y) for x, y in source.draw(self.batch_size)]
                if self.preset:
                    minibatches = [(domainbed_views(x), y) for x, y in minibatches]
                self.update(TrainingState(*parts, step, memory), minibatches)
                done, last = step + 1, step + 1 == steps.stop
                if (last or done % CHECK_EVERY == 0) and not predictor.squared_norm().isfinite():
                    raise ValueError(f"the loss became nan. {ADVICE}")
                if self.usual_rule() and done % (self.checkpoint_every or 1) == 0:
                    earlier[done] = current()
        model = current()
        model.earlier = earlier | {self.steps: current()} if self.usual_rule() else {}
        return model

    def _predictor(self, train: Data) -> Predictor:
        trunk = nn.Sequential(*([self.backbone.load(train)] if self.backbone else []), nn.Flatten())
        sample = train.x[:1].float()
        widths = [trunk(sample).shape[1], *self.hidden]
        for inputs, outputs in pairwise(widths):
            # Drawn on the CPU, so that every device starts from the same weights.
            trunk.extend([nn.Linear(inputs, outputs, device="cpu").to(sample.device), nn.ReLU()])
        head = Head(widths[-1], train.n_classes, sample)
        return Predictor(trunk.requires_grad_(), head)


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

    def stages(self, source: BatchSource) -> Stages:
        if (
            self.full_batch
        ):  # not convex, and descent can stall at 0: start at ERM, raise lam tenfold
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
