from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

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
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.noise import LabelSmoothing, decide, noisy_labels
from harness.methods.votes.counting import collect_votes, count_votes, fit_voters
from harness.threat_models import Flips, LabelFlips


@register(
    "sampled_label_smoothing",
    certifies=[LabelFlips],
    citation="Rosenfeld, Winston, Ravikumar and Kolter, 2020",
)
class SampledLabelSmoothing(LabelSmoothing):
    """Any method's likeliest prediction under random label noise, estimated by refitting it."""

    example: ClassVar = {"samples": 60}

    base: Method = ExactRidge()
    samples: PositiveInt = 1000

    def check(self, task: Task) -> None:
        super().check(task)
        self.base.check(task)

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return self.base.seeded_prepare(inputs)

    def fit(self, train: Data) -> "SampledModel":
        return SampledModel(self, train)


class SampledModel(Model):
    def __init__(self, method: SampledLabelSmoothing, train: Data) -> None:
        self.method, self.train = method, train
        generator = torch.Generator().manual_seed(train.noise_seed)
        # The audit varies alpha and noise_seed. Neither may change the function that is smoothed.
        fixed = replace(train, alpha=Data.alpha, noise_seed=train.seed, keeps=False)
        labellings = (
            noisy_labels(train.y, method.q, train.n_classes, generator)
            for _ in range(method.samples)
        )
        self.models = fit_voters(method.base, (replace(fixed, y=y) for y in labellings))

    def predict(self, x: Tensor) -> Tensor:
        winner, _, log_error = self._bound(x)
        return decide(winner, log_error)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        winner, hits, log_error = self._bound(x)
        claim = self.method.claim(winner, log_error, self.train.n_classes, len(self.train.y))
        return replace(claim, basis="probabilistic", details={**claim.details, "hits": hits})

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        plain = self.method.base.seeded_fit(self.train)
        return (replace(flips, enough=None) for flips in plain.attack(x, threat))

    def _bound(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hits, winner = count_votes(collect_votes(self.models, x), self.train.n_classes).max(1)
        # The same draws chose the winner, so alpha is split over the classes.
        draws, level = len(self.models), self.train.alpha / self.train.n_classes
        error = upper_bound(draws - hits.numpy(force=True), draws, level)
        return winner, hits, torch.from_numpy(np.log(error)).to(x.device)
