"""The base class for sets of latent shifts, and a model's linear head."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from harness import Assessment, Kind, Match, Model, Splits, Subject, uses_of

SURROGATE_EXAMPLES = 10_000


class Shifts(Kind, family="set of shifts"):
    @abstractmethod
    def wording(self) -> dict[str, Any]:
        """Returns the board's text: the statement, the metric, and how to read the bracket."""

    def say(self, budget: float) -> str:
        """What a budget allows, in plain words."""
        return ""

    def arrange(self, data: Splits) -> Splits:
        return data

    def match(self, subject: Subject) -> Match | None:
        return None

    @abstractmethod
    def check(self, data: Splits, has_features: bool) -> None: ...

    @abstractmethod
    def assess(self, subject: Subject, budgets: list[float]) -> Assessment: ...


class LinearHead:
    """A model as linear weights, a row per class: its own, or else a fit that guides the attack."""

    def __init__(self, subject: Subject) -> None:
        self.trial, self.model = subject.trial, subject.model
        uses = uses_of(self.trial.method)
        self.adapts = (
            bool(uses & {"target_inputs", "target_training"}) and "target_labels" not in uses
        )
        declared = self.trial.affine(self.model)
        self.weight, self.bias = declared or self._fitted()
        self.why_uncertified = ""
        if self.adapts:
            self.why_uncertified = (
                "No certificate: it adapts to each domain. Its witness was built against a fixed "
                "head, so its true worst case may be far worse."
            )
        elif not declared:
            self.why_uncertified = "No certificate: it declares no linear weights."

    def facing(self, target_x: Callable[[], Tensor]) -> Model:
        """Returns the model for a domain: refitted on its unlabelled examples, if it adapts."""
        return self.trial.fit(target_x=self.trial.given(target_x())) if self.adapts else self.model

    def check_affine(self, x: Tensor, prediction: Tensor) -> None:
        if not self.why_uncertified:
            self.trial.check_affine((self.weight, self.bias), x, prediction)

    def _fitted(self) -> tuple[Tensor, Tensor]:
        train = self.trial.train
        x = train.x[:: -(-len(train.x) // SURROGATE_EXAMPLES)]
        outputs = self.trial.all_scores(self.model, x)
        if outputs is None:
            outputs = one_hot(self.trial.predict(self.model, x) + 1, train.n_classes + 1)[:, 1:]
        design = pad(x.flatten(1).double().cpu(), (0, 1), value=1)
        fit = torch.linalg.lstsq(design, outputs.double().cpu(), 1e-6, driver="gelsd").solution.T
        return fit[:, :-1], fit[:, -1]
