from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import (
    Certificate,
    Data,
    Inputs,
    Method,
    Model,
    Task,
    ThreatModel,
    register,
    upper_bound,
)
from harness.methods.base_classifier import (
    PROBES,
    BaseClassifier,
    check_base,
    outputs,
    top_class,
    without_draws,
)
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.noise import LabelSmoothing, decide, noisy_labels
from harness.methods.votes.counting import collect_votes, count_votes, fit_voters
from harness.threat_models import Flips, LabelFlips


class Sampled(LabelSmoothing):
    example: ClassVar[dict[str, Any]] = {"samples": 60, "q": 0.3}  # less noise certifies no flip

    samples: PositiveInt = 1000
    """How many noisy copies of the labels are drawn, each of which takes one fit."""


@register(
    "sampled_label_smoothing",
    certifies=[LabelFlips],
    citation="Rosenfeld, Winston, Ravikumar and Kolter, 2020",
    paper="https://arxiv.org/abs/2002.03018",
)
class SampledLabelSmoothing(Sampled):
    """Any method's likeliest prediction under random label noise, estimated by refitting it."""

    base: Method = ExactRidge()
    """The method that is fitted on each noisy copy of the labels."""

    def check(self, task: Task) -> None:
        super().check(task)
        self.base.check(task)

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return self.base.seeded_prepare(inputs)

    def fit(self, train: Data) -> "SampledModel":
        return SampledModel(self, train, self.base)


class RandomizedLabelSmoothing(Sampled):
    """A base classifier's likeliest prediction under random label noise, estimated by refitting.

    A subclass defines `fit_base`. The harness draws the labels, counts the votes and bounds them.
    """

    @abstractmethod
    def fit_base(self, train: Data) -> BaseClassifier:
        """Return a function from a batch of inputs to a row of logits, or a class, for each."""

    def fit(self, train: Data) -> "SampledModel":
        model = SampledModel(self, train, Unsmoothed(smoothing=self))
        first = model.models[0]
        assert isinstance(first, UnsmoothedModel)
        check_base(first.base, train.x[:PROBES], train.n_classes)
        return model


class Unsmoothed(Method):
    """A smoothing method's base classifier, as a method."""

    kind = "the base classifier"

    smoothing: RandomizedLabelSmoothing

    def fit(self, train: Data) -> Model:
        if len(present := train.y.unique()) == 1:  # noise can leave one class, which many refuse
            return UnsmoothedModel(lambda x: present.expand(len(x)), train.n_classes)
        return UnsmoothedModel(self.smoothing.fit_base(train), train.n_classes)


class UnsmoothedModel(Model):
    def __init__(self, base: BaseClassifier, n_classes: int) -> None:
        self.base, self.n_classes = base, n_classes

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        return top_class(outputs(self.base, x, self.n_classes))


class SampledModel(Model):
    def __init__(self, method: Sampled, train: Data, base: Method) -> None:
        self.method, self.train, self.base = method, train, base
        generator = torch.Generator().manual_seed(train.noise_seed)
        fixed = replace(without_draws(train), keeps=False)
        labellings = (
            noisy_labels(train.y, method.q, train.n_classes, generator)
            for _ in range(method.samples)
        )
        self.models = fit_voters(base, (replace(fixed, y=y) for y in labellings))

    def predict(self, x: Tensor) -> Tensor:
        winner, _, log_error = self._bound(x)
        return decide(winner, log_error)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        winner, hits, log_error = self._bound(x)
        claim = self.method.claim(winner, log_error, self.train.n_classes, len(self.train.y))
        return replace(claim, basis="probabilistic", details={**claim.details, "hits": hits})

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        plain = self.base.seeded_fit(self.train)
        return (replace(flips, enough=None) for flips in plain.attack(x, threat))

    def _bound(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hits, winner = count_votes(collect_votes(self.models, x), self.train.n_classes).max(1)
        # The same draws chose the winner, so alpha is split over the classes.
        draws, level = len(self.models), self.train.alpha / self.train.n_classes
        error = upper_bound(draws - hits.numpy(force=True), draws, level)
        return winner, hits, torch.from_numpy(np.log(error)).to(x.device)
