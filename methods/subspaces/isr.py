from dataclasses import replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from harness import Data, register
from harness.methods.learners.erm import Erm
from harness.methods.learners.predictor import Classifier
from harness.methods.subspaces.moments import Moments, Subspace, whitening
from harness.threat_models import Interventions


@register(
    "isr",
    defends=[Interventions],
    uses=["group_labels"],
    citation="Wang et al., 2022",
    paper="https://arxiv.org/abs/2201.12919",
)
class Isr(Subspace):
    """Invariant-feature subspace recovery: ERM where the environments' moments do not differ."""

    moment: Literal["mean", "covariance"] = "mean"
    """The class-conditional moment that is compared between environments."""
    l2: NonNegativeFloat = 1e-4
    """The ℓ2 penalty of the classifier on the recovered subspace, as in `erm`."""

    def fit(self, train: Data) -> Classifier:
        basis = self.subspace(self.moments(train))
        population = train.population and train.population.project(basis)
        projected = replace(train, x=train.x.flatten(1).double() @ basis, population=population)
        weights = Erm(l2=self.l2).fit(projected).weights
        return Classifier(torch.cat([weights[:, :-1] @ basis.T, weights[:, -1:]], 1))

    def subspace(self, moments: Moments) -> Tensor:
        pooled = moments.covariance.mean(0)
        white = whitening(pooled)
        if self.moment == "mean":
            environmental = max(white.shape[1] - self.invariant, 0)  # constant inputs are neither
            axes: Tensor = torch.linalg.svd(moments.mean - moments.mean.mean(0)).Vh.T
            return axes[:, min(len(moments.mean) - 1, environmental) :]
        gaps = white.T @ (moments.covariance - pooled) @ white
        # The bottom of sum_e gap_e^2, without squaring away half of the digits.
        axes = torch.linalg.svd(gaps.flatten(0, 1), full_matrices=False).Vh.T
        return white @ axes[:, -self.invariant :]
