import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from harness import register
from harness.methods.learners.batches import Batch
from harness.methods.learners.learner import Penalised
from harness.threat_models import Interventions


@register("coral", defends=[Interventions], uses=["group_labels"], citation="Sun and Saenko, 2016")
class Coral(Penalised):
    """The features' means and covariances should agree between environments."""

    lam: NonNegativeFloat = 1.0
    per_class: bool = True  # classes that mirror each other have mean 0 in every environment

    def penalty(self, batch: Batch) -> Tensor:
        n_groups, n_classes = len(batch.shares), batch.logits.shape[1] if self.per_class else 1
        cell = batch.group + n_groups * batch.y * self.per_class
        weights = (one_hot(cell, n_classes * n_groups).T * batch.weight).to(batch.features.dtype)
        present = weights.sum(1) > 0
        weights = normalize(weights, p=1, dim=1)
        means = weights @ batch.features
        centred = batch.features - means[cell]
        covariances = (weights[:, None] * centred.T) @ centred
        gaps = [
            # The mean squared difference over pairs is twice the unbiased variance.
            2 * (mean[rows].var(0).mean() + covariance[rows].var(0).mean())
            for rows, mean, covariance in zip(
                *(part.split(n_groups) for part in (present, means, covariances)), strict=True
            )
            if rows.sum() > 1
        ]
        return torch.stack(gaps).mean() if gaps else means.new_zeros(())
