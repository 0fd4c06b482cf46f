"""The threat models, and what a method needs in order to certify or attack under them."""

from harness.proportions import lower_bound, upper_bound
from harness.threat import ThreatModel
from harness.threat_models.interventions import generator  # noqa: F401 (makes its kind known)
from harness.threat_models.interventions.threat import Interventions
from harness.threat_models.interventions.world import World
from harness.threat_models.l2_ball.threat import L2Ball
from harness.threat_models.label_flips.flips import Flips
from harness.threat_models.label_flips.surrogate import ridge_map
from harness.threat_models.label_flips.threat import LabelFlips
from harness.threat_models.subpopulation_hull.threat import SubpopulationHull

__all__ = [
    "Flips",
    "Interventions",
    "L2Ball",
    "LabelFlips",
    "SubpopulationHull",
    "ThreatModel",
    "World",
    "lower_bound",
    "ridge_map",
    "upper_bound",
]
