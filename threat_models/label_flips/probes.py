"""Refits on random labels, which show how a method's answers depend on its labels.

They are made once per job, when first needed, and are the same in every worker.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from harness import AuditLimits, Model, Trial, seed_from
from harness.threat_models.label_flips.surrogate import (
    Geometry,
    NearestMean,
    Neighbours,
    RidgeSurrogate,
    Surrogate,
)

COMPARED = 3  # refits on which the surrogates are compared with the method
INPUTS = 128  # of the test set, on which they are compared
PENALTIES = [10 ** (power / 8) for power in range(-48, 49)]
EXPLAINED = 0.97  # a surrogate that gives this share of the answers is taken to be the method
MOST_REFITS = 24
MOST_VOTES = 2**21  # counted for each input, as neighbours times classes


class Probes:
    def __init__(self, trial: Trial, data: Geometry, limits: AuditLimits) -> None:
        self.trial, self.data, self.limits = trial, data, limits
        self.models: list[Model] = []
        self.answers: dict[int, Tensor] = {}  # by class, on its training inputs

    @property
    def closest(self) -> Surrogate:
        """The surrogate that most often answers as the method does."""
        return self._best[1]

    @property
    def explained(self) -> bool:
        return self._best[0] >= EXPLAINED

    def most_alike(self, x: Tensor, winner: int) -> Tensor:
        """The training examples, led by the winner's that most often get the same answer as x.

        Inputs that agree under random labels depend on the same labels, as in one cluster.
        """
        data, trial = self.data, self.trial
        affordable = 4 * self.limits.queries // max(data.sizes[winner], 1)
        models = self._fitted(min(MOST_REFITS, self.limits.refits, affordable))
        alike = torch.zeros_like(data.y)
        if models and data.sizes[winner]:
            members = (data.y != winner).argsort(stable=True)[: data.sizes[winner]]
            if winner not in self.answers:
                inputs = trial.train.x[members]
                self.answers[winner] = torch.stack([trial.predict(m, inputs) for m in models])
            own = torch.stack([trial.predict(model, x[None]) for model in models])
            alike[members] = (self.answers[winner] == own).sum(0).to(alike)
        nearest = data.nearest(x.flatten().double()[None], cosine=False)[0]
        return nearest[alike[nearest].argsort(descending=True, stable=True)]

    def _labels(self, number: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed_from(self.trial.train.seed, "probe", number))
        order = torch.randperm(len(self.data.y), generator=generator, device="cpu")
        return order.to(self.data.y) % self.data.n_classes

    def _fitted(self, count: int) -> list[Model]:
        for number in range(len(self.models), count):
            self.models.append(self.trial.fit(y=self._labels(number), keeps=False))
        return self.models[:count]

    @cached_property
    def _best(self) -> tuple[float, Surrogate]:
        x = self.trial.test[:INPUTS]
        answers = torch.stack([self.trial.predict(model, x) for model in self._fitted(COMPARED)])
        labels = torch.stack([self._labels(number) for number in range(COMPARED)])
        options: list[tuple[float, Surrogate]] = []
        for option in self._agreements(x.flatten(1).double(), labels, answers.to(labels)):
            options.append(option)
            # The votes that follow are slow to try, and none could do better.
            if isinstance(option[1], NearestMean) and any(share == 1 for share, _ in options):
                break
        most = max(share for share, _ in options)
        tied = [option for option in options if option[0] == most]
        return tied[len(tied) // 2]  # the middle of a range of penalties that fit equally well

    def _agreements(
        self, x: Tensor, labels: Tensor, answers: Tensor
    ) -> Iterator[tuple[float, Surrogate]]:
        """Each surrogate, after the share of these answers that it gives too."""
        data, classes = self.data, self.data.n_classes

        def share(scores: Tensor) -> Tensor:
            return (scores.view(len(x), -1, classes).argmax(2) == answers.T).double().mean()

        def neighbours() -> list[Tensor]:
            most = min(len(data.y) // 2 + 1, MOST_VOTES // classes)
            return [
                torch.cat([data.nearest(few, cosine, most).int() for few in x.split(16)])
                for cosine in (False, True)
            ]

        sums = torch.cat([data.class_sums(data.x, y) for y in labels])
        counts = torch.cat([y.bincount(minlength=classes) for y in labels])
        ridges = [
            RidgeSurrogate(data, p, intercept) for intercept in (False, True) for p in PENALTIES
        ]
        shares = torch.stack([share(ridge.weights(x, sums, counts)) for ridge in ridges])
        yield from zip(shares.tolist(), ridges, strict=True)
        means = sums / counts.clamp(min=1)[:, None]
        yield float(share(-torch.cdist(x, means))), NearestMean(data)
        every = torch.arange(classes, dtype=torch.int32, device=x.device)[:, None]
        for cosine, nearest in zip((False, True), data.neighbours.get(neighbours, x), strict=True):
            hits = torch.zeros((), device=x.device)
            for order, given in zip(nearest, answers.T, strict=True):
                # For every k at once. Below the votes comes the class, so the lowest wins a tie.
                votes = (labels[:, None, order].int() == every).cumsum(2, dtype=torch.int32)
                strongest = votes.mul_(classes).sub_(every).amax(1)
                hits = hits + (-strongest % classes == given[:, None]).sum(0)
            yield (
                float(hits.max()) / answers.numel(),
                Neighbours(data, int(hits.argmax()) + 1, cosine),
            )
