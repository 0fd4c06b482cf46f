from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from harness import Data, Method, Task, register
from harness.methods.causal.anchor import joined, least_squares
from harness.methods.causal.invariance import by_coefficients, by_residuals, invariance
from harness.methods.learners.predictor import Classifier
from harness.threat_models import CausalParents, ParentFinder, Parents, ShiftInterventions

MOST_VARIABLES = 16  # every subset of the others is tested


@register(
    "icp",
    defends=[CausalParents],
    uses=["group_labels"],
    citation="Peters, Bühlmann and Meinshausen, 2016",
    paper="https://arxiv.org/abs/1501.01332",
)
class Icp(ParentFinder):
    """Invariant causal prediction: the variables common to all sets with a stable regression."""

    test: Literal["coefficients", "residuals"] = "coefficients"
    """Tests invariance by the regression's coefficients, which is exact, or by its residuals, which
    is more common but only asymptotic, so small environments can mislead it.
    """

    def check(self, task: Task) -> None:
        if task.raw_shape[0] > MOST_VARIABLES:
            raise ValueError(
                f"it tests every subset of at most {MOST_VARIABLES} variables, and there are "
                f"{task.raw_shape[0]}. Name fewer 'inputs'."
            )

    def parents(self, x: Tensor, group: Tensor, target: int, alpha: float) -> Parents:
        test = by_coefficients if self.test == "coefficients" else by_residuals
        p_values = invariance(x.double().numpy(force=True), group.numpy(force=True), target, test)
        accepted = [frozenset(subset) for subset, p in p_values.items() if p > alpha]
        found = frozenset.intersection(*accepted) if accepted else None
        return Parents(found, max(p_values.values()))


@register(
    "icp_regression",
    defends=[ShiftInterventions],
    uses=["group_labels"],
    citation="Peters, Bühlmann and Meinshausen, 2016",
    paper="https://arxiv.org/abs/1501.01332",
)
class IcpRegression(Method):
    """Least squares on the inputs that ICP finds to be causes of the label. With none, the mean."""

    takes_regression = True

    level: float = Field(0.05, gt=0, lt=1)
    """The level of ICP's tests."""

    def check(self, task: Task) -> None:
        Icp().check(task)

    def fit(self, train: Data) -> Classifier:
        assert train.group is not None
        z = joined(train)
        answer = Icp().parents(z, train.group, z.shape[1] - 1, self.level)
        used = torch.zeros_like(z[0])
        used[[*(answer.found or ()), -1]] = 1
        model = least_squares((z * used).T.cov(correction=0), z.mean(0))
        model.notes = {
            "causes": len(answer.found or ()),
            "p-value of its model": answer.p_value or 0,
        }
        return model
