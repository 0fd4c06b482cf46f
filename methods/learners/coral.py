import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from harness import register
from harness.methods.learners.batches import Batch
from harness.methods.learners.learner import Penalised
from harness.threat_models import Interventions


@register(
    "coral",
    defends=[Interventions],
    uses=["group_labels"],
    citation="Sun and Saenko, 2016",
    paper="https://arxiv.org/abs/1607.01719",
)
class Coral(Penalised):
    """The features' means and covariances should agree between environments."""

    lam: NonNegativeFloat = 1.0
    """The weight of the penalty on differences in the features' means and covariances."""
    per_class: bool = False
    """Compares the environments within each class, which is needed where classes mirror each other
    and their mean is always 0.
    """

    def penalty(self, batch: Batch) -> Tensor:
        n_groups, features = len(batch.shares), batch.features
        cells, cell = (batch.group + n_groups * batch.y * self.per_class).unique(
            return_inverse=True
        )
        _, cell_class, groups = (cells // n_groups).unique(return_inverse=True, return_counts=True)
        weight = (batch.weight / _sums(batch.weight, cell)[cell]).to(features.dtype)[:, None]
        means = _sums(weight * features, cell)
        rows = weight.sqrt() * (features - means[cell])  # a cell's covariance is rows' @ rows

        width, own_class = features.shape[1], cell_class[cell]
        if own_class.bincount().max() < width:
            # Smaller than the covariances: |A'A|^2 = |AA'|^2, and sum |C - mean C|^2 expands.
            by_class, own = _padded(rows, own_class), _padded(cell[:, None], own_class)
            signs = (own == own.mT).to(rows.dtype) - 1 / groups[:, None, None].to(rows.dtype)
            covariance_gaps = ((by_class @ by_class.mT).square() * signs).sum((1, 2))
        else:
            by_cell = _padded(rows, cell)
            covariance_gaps = _scatter((by_cell.mT @ by_cell).flatten(1), cell_class, groups)
        gaps = _scatter(means, cell_class, groups) / width + covariance_gaps / width**2
        compared = (groups > 1).sum().clamp(min=1)
        # The mean squared difference over pairs is twice the unbiased variance.
        return torch.div((2 * gaps / (groups - 1).clamp(min=1)).sum(), compared)


def _sums(values: Tensor, index: Tensor) -> Tensor:
    return values.new_zeros(int(index.max()) + 1, *values.shape[1:]).index_add(0, index, values)


def _scatter(values: Tensor, index: Tensor, counts: Tensor) -> Tensor:
    """For each index, the sum of its rows' squared distances from their mean."""
    means = _sums(values, index) / counts[:, None]
    return _sums((values - means[index]).square().sum(1), index)


def _padded(values: Tensor, index: Tensor) -> Tensor:
    """Stack the rows of each index as a matrix, padded with zeros."""
    counts, (ordered, order) = index.bincount(), index.sort(stable=True)
    place = torch.arange(len(index), device=index.device) - (counts.cumsum(0) - counts)[ordered]
    zeros = values.new_zeros(len(counts), int(counts.max()), values.shape[1])
    return zeros.index_put((ordered, place), values[order])
