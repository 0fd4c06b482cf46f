from typing import Literal

from torch import Tensor

from harness import Task, register
from harness.methods.causal.invariance import by_coefficients, by_residuals, invariance
from harness.threat_models import CausalParents, ParentFinder, Parents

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
