"""Linear regressions that minimise a worst risk over interventions, in closed form."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from harness import Data, Method, Task, register
from harness.methods.learners.predictor import Classifier, two_classes
from harness.threat_models import ShiftInterventions

RCOND = 1e-12


def least_squares(moments: Tensor, centre: Tensor) -> Classifier:
    """The b that minimises c' moments c for c = (-b, 1), through this point of (x, y)."""
    scale = moments.diagonal()[:-1].clamp(min=1e-300).rsqrt()  # so that no unit decides the rank
    inverse = torch.linalg.pinv(
        scale[:, None] * moments[:-1, :-1] * scale, rtol=RCOND, hermitian=True
    )
    slopes = scale * (inverse @ (scale * moments[:-1, -1]))
    return two_classes(slopes, float(centre[-1] - slopes @ centre[:-1]))


def joined(train: Data) -> Tensor:
    """A row of (x, y) for each example."""
    if not train.y.is_floating_point():
        raise ValueError("it is a regression. Set the table's 'continuous: true'.")
    return torch.cat([train.x.flatten(1).double(), train.y.double()[:, None]], 1)


class OverEnvironments(Method):
    takes_regression = True

    gamma: NonNegativeFloat = 16.0
    """The strength of intervention to withstand; that in training is 1, and gives least squares."""

    def check(self, task: Task) -> None:
        if task.n_groups < 2:
            raise ValueError("it compares training groups, and there is only one.")


@register(
    "anchor_regression",
    defends=[ShiftInterventions],
    uses=["group_labels"],
    citation="Rothenhäusler, Meinshausen, Bühlmann and Peters, 2021",
    paper="https://arxiv.org/abs/1801.06229",
)
class AnchorRegression(OverEnvironments):
    """Least squares in which the environments' mean residuals count gamma times as much."""

    def fit(self, train: Data) -> Classifier:
        assert train.group is not None
        z = joined(train)
        _, group, sizes = train.group.unique(return_inverse=True, return_counts=True)
        means = (z.new_zeros(len(sizes), z.shape[1]).index_add(0, group, z) / sizes[:, None])[group]
        rows = z - means + self.gamma**0.5 * (means - z.mean(0))
        return least_squares(rows.T @ rows / len(z), z.mean(0))


@register(
    "drig",
    defends=[ShiftInterventions],
    uses=["group_labels"],
    citation="Shen, Bühlmann and Taeb, 2023",
    paper="https://arxiv.org/abs/2307.10299",
)
class Drig(OverEnvironments):
    """DRIG: the risk with no intervention, plus gamma times what the others add, in mean or spread.
    The largest training group is taken to be the one with no intervention.
    """

    def fit(self, train: Data) -> Classifier:
        assert train.group is not None
        z = joined(train)
        observed = train.group == train.group.bincount().argmax()
        z = z - (centre := z[observed].mean(0))
        own, pooled = z[observed].T @ z[observed] / observed.sum(), z.T @ z / len(z)
        # In the paper's model, interventions only add to the second moments. Where they take some
        # away, the objective would have no minimum for a large gamma, so that part counts once.
        spread, axes = torch.linalg.eigh(pooled)
        root = (axes * spread.clamp(min=0).sqrt())[:, spread > RCOND * spread[-1]]
        inverse = torch.linalg.pinv(root)
        added, directions = torch.linalg.eigh(inverse @ (pooled - own) @ inverse.T)
        gained = (root @ directions) * added.clamp(min=0) @ (root @ directions).T
        return least_squares(pooled + (self.gamma - 1) * gained, centre)
