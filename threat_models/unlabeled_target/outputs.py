"""What DIS2 needs of a model: its predictions, features and logits."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness.audit.per_distribution.predictions import predictions
from harness.contracts.method import Model
from harness.contracts.trial import ContractError, Trial
from harness.threat_models.unlabeled_target.critics import Sample


@dataclass(frozen=True)
class Outputs:
    """A model's outputs on one domain. Critics train on one half and are scored on the other."""

    predicted: Tensor
    features: Tensor
    logits: Tensor | None

    @classmethod
    def of(cls, trial: Trial, model: Model, x: Tensor) -> Self:
        x = trial.given(x)
        return cls(
            predictions(trial, model, x), trial.features(model, x), trial.all_scores(model, x)
        )

    @property
    def half(self) -> int:
        return len(self.predicted) // 2

    def halves(self, inputs: str) -> tuple[Sample, Sample]:
        if (x := self.features if inputs == "features" else self.logits) is None:
            raise ContractError("critics on logits need a model with scores()")
        whole = Sample(x, self.predicted)
        return whole[: self.half], whole[self.half :]


def unexplained(features: Tensor, logits: Tensor) -> float:
    """Returns the share of the logits' variance that no affine map of the features explains.

    With no more rows than columns any logits fit, and it is 0.
    """
    x, z = features.cpu(), (logits - logits.mean(1, keepdim=True)).cpu()
    x, z = normalize(x - x.mean(0), dim=0, eps=1e-300), z - z.mean(0)
    fit = torch.linalg.lstsq(x, z, 1e-10, driver="gelsd")
    freedom, total = len(x) - 1 - int(fit.rank), float(z.square().sum())
    residual = float((x @ fit.solution - z).square().sum())
    return residual / freedom * (len(x) - 1) / total if freedom > 0 and total else 0
