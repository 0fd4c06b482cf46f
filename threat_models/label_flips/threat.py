from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.data import Splits
from harness.errors import InputError
from harness.method import Model
from harness.per_example import PerExampleThreat
from harness.per_example.figures import MEDIAN, median_radius
from harness.records import Figure
from harness.threat import Ascending, AuditLimits
from harness.threat_models.label_flips.adversary import LabelFlipper
from harness.threat_models.label_flips.flips import Flips
from harness.trial import Trial


class LabelFlips(PerExampleThreat, kind="label_flips"):
    """An adversary changes up to r training labels, to any classes, choosing afresh for each test
    example. The training inputs stay as they are.
    """

    title = "Label flips"
    budget_label = "flipped labels"
    ranked_by = MEDIAN
    witness = Flips
    whole_budgets = True
    changes_training_data = True
    only_summarised = frozenset({"budgets"})

    budgets: Annotated[list[Annotated[int, Field(ge=0, le=10**9)]], Field(min_length=1), Ascending]

    def check(self, data: Splits, has_features: bool) -> None:
        if not len(data.train):
            raise InputError(f"{data.title} gives no training labels to flip. Choose other data.")

    def radius_figures(self, radius: NDArray[np.float64], stopped_early: bool) -> list[Figure]:
        return [median_radius(radius)]

    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> LabelFlipper:
        return LabelFlipper(trial, model, self)

    def largest_radius(self, trial: Trial) -> float:
        return len(trial.train.y)
