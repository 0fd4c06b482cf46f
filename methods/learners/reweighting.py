from harness import register
from harness.methods.learners.batches import BatchSource
from harness.methods.learners.learner import Learner, Objective
from harness.threat_models import SubpopulationHull


@register("reweighting", defends=[SubpopulationHull], uses=["group_labels"])
class Reweighting(Learner):
    """ERM with every group given the same total weight."""

    takes_regression = True

    def objective(self, source: BatchSource) -> Objective:
        return lambda batch: batch.by_group(batch.losses).mean()
