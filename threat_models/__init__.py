"""The threat models, and what a method needs in order to certify or attack under them."""

from harness.proportions import lower_bound, upper_bound
from harness.threat import ThreatModel
from harness.threat_models.causal_parents.threat import CausalParents, ParentFinder, Parents
from harness.threat_models.interventions import generator  # noqa: F401 (makes its kind known)
from harness.threat_models.interventions.threat import Interventions
from harness.threat_models.interventions.world import World
from harness.threat_models.l2_ball.threat import L2Ball
from harness.threat_models.label_flips.flips import Flips
from harness.threat_models.label_flips.surrogate import ridge_map
from harness.threat_models.label_flips.threat import LabelFlips
from harness.threat_models.latent_shift.generator import LatentModel
from harness.threat_models.latent_shift.threat import LatentShift
from harness.threat_models.online_hull import two_points  # noqa: F401 (makes its kind known)
from harness.threat_models.online_hull.game import Game, Player, Strategy, shrinkage
from harness.threat_models.online_hull.threat import OnlineHull
from harness.threat_models.subpopulation_hull.threat import SubpopulationHull
from harness.threat_models.unlabeled_target.losses import disagreement_loss
from harness.threat_models.unlabeled_target.threat import UnlabeledTarget

__all__ = [
    "CausalParents",
    "Flips",
    "Game",
    "Interventions",
    "L2Ball",
    "LabelFlips",
    "LatentModel",
    "LatentShift",
    "OnlineHull",
    "ParentFinder",
    "Parents",
    "Player",
    "Strategy",
    "SubpopulationHull",
    "ThreatModel",
    "UnlabeledTarget",
    "World",
    "disagreement_loss",
    "lower_bound",
    "ridge_map",
    "shrinkage",
    "upper_bound",
]
