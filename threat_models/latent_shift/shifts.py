"""What the sets of latent shifts share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from harness.admission import uses_of
from harness.data import Splits
from harness.declared import Kind
from harness.method import Model
from harness.per_distribution import Assessment, Subject
from harness.records import TARGET_USES
from harness.trial import ContractError

SURROGATE_EXAMPLES = 10_000


class Shifts(Kind, family="set of shifts"):
    @abstractmethod
    def wording(self) -> dict[str, Any]:
        """For the board: the statement, the metric, and how to read the bracket."""

    def arranged(self, data: Splits) -> Splits:
        return data

    @abstractmethod
    def check(self, data: Splits, has_features: bool) -> None: ...

    @abstractmethod
    def assess(self, subject: Subject, budgets: list[float]) -> Assessment: ...


class Head:
    """A model as linear weights, a row per class: its own, or else a fit that guides the attack."""

    def __init__(self, subject: Subject) -> None:
        self.trial, self.model = subject.trial, subject.model
        uses = uses_of(self.trial.method)
        self.adapts = bool(uses & TARGET_USES) and "target_labels" not in uses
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
        """The model that meets a domain, of which these are unlabelled examples."""
        return self.trial.fit(target_x=self.trial.given(target_x())) if self.adapts else self.model

    def hold_to(self, x: Tensor, prediction: Tensor) -> None:
        """A certificate rests on the declared weights, so they must be the ones that predict."""
        if self.why_uncertified:
            return
        x = x.flatten(1).double().cpu()
        scores = x @ self.weight.T + self.bias
        lead = scores.amax(1) - scores.gather(1, prediction.clamp(min=0)[:, None])[:, 0]
        sizes = (x.abs() @ self.weight.abs().T + self.bias.abs()).amax(1)
        if (wrong := (lead > 1e-5 * sizes) | (prediction < 0)).any():
            raise ContractError(
                f"predict() differs from the weights of affine() on {int(wrong.sum())} of "
                f"{len(x)} inputs"
            )

    def _fitted(self) -> tuple[Tensor, Tensor]:
        train = self.trial.train
        x = train.x[:: -(-len(train.x) // SURROGATE_EXAMPLES)]
        outputs = self.trial.all_scores(self.model, x)
        if outputs is None:
            outputs = one_hot(self.trial.predict(self.model, x) + 1, train.n_classes + 1)[:, 1:]
        design = pad(x.flatten(1).double().cpu(), (0, 1), value=1)
        fit = torch.linalg.lstsq(design, outputs.double().cpu(), 1e-6, driver="gelsd").solution.T
        return fit[:, :-1], fit[:, -1]
