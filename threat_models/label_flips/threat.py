from typing import Annotated

from pydantic import Field

from harness.method import Model
from harness.per_example import PerExampleThreat
from harness.threat import Ascending
from harness.threat_models.label_flips.adversary import LabelFlipper
from harness.trial import Trial


class LabelFlips(PerExampleThreat, kind="label_flips"):
    """An adversary changes up to r training labels, to any classes, choosing afresh for each test
    example. The training inputs stay as they are.
    """

    title = "Label flips"
    budget_label = "flipped labels"
    whole_budgets = True
    only_summarised = frozenset({"budgets"})

    budgets: Annotated[list[Annotated[int, Field(ge=0, le=10**9)]], Field(min_length=1), Ascending]

    def adversary(self, trial: Trial, model: Model) -> LabelFlipper:
        return LabelFlipper(trial, model, self)

    def largest_radius(self, trial: Trial) -> float:
        return len(trial.train.y)
