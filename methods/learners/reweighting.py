from harness import register
from harness.methods.learners.learner import Learner
from harness.threat_models import SubpopulationHull


@register("reweighting", defends=[SubpopulationHull], uses=["group_labels"])
class Reweighting(Learner):
    """ERM with every group given the same total weight."""

    takes_regression = True
