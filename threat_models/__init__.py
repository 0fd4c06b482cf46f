"""The threat models, and what a method needs in order to certify or attack under them."""

from harness.threat_models.ball import libraries, properties  # noqa: F401 (makes their kinds known)
from harness.threat_models.ball.norms import Norm, Radius
from harness.threat_models.ball.threat import Ball, L2Ball, LinfBall
from harness.threat_models.causal_parents.threat import CausalParents, ParentFinder, Parents
from harness.threat_models.interventions import generator  # noqa: F401 (makes its kind known)
from harness.threat_models.interventions.threat import Interventions
from harness.threat_models.interventions.world import World
from harness.threat_models.label_flips.flips import Flips
from harness.threat_models.label_flips.surrogate import ridge_map
from harness.threat_models.label_flips.threat import LabelFlips
from harness.threat_models.latent_shift.generator import LatentModel
from harness.threat_models.latent_shift.threat import LatentShift
from harness.threat_models.online_hull import two_points  # noqa: F401 (makes its kind known)
from harness.threat_models.online_hull.game import Game, Player, Strategy, shrinkage
from harness.threat_models.online_hull.threat import OnlineHull
from harness.threat_models.opposing_signals import planted  # noqa: F401 (makes its kind known)
from harness.threat_models.opposing_signals.descent import Descent
from harness.threat_models.opposing_signals.threat import OpposingSignals
from harness.threat_models.phrase_emission import ngrams, pretrained  # noqa: F401 (their kinds)
from harness.threat_models.phrase_emission.decoder import Decoder, NextToken
from harness.threat_models.phrase_emission.threat import PhraseEmission
from harness.threat_models.poisoning.edits import Edits, near_copies
from harness.threat_models.poisoning.threat import Poisoning
from harness.threat_models.shift_interventions.threat import ShiftInterventions
from harness.threat_models.strategic_costs import two_gaussians  # noqa: F401 (makes its kind known)
from harness.threat_models.strategic_costs.costs import Costs
from harness.threat_models.strategic_costs.threat import StrategicCosts
from harness.threat_models.subpopulation_hull.threat import SubpopulationHull
from harness.threat_models.unlabeled_target.losses import disagreement_loss
from harness.threat_models.unlabeled_target.threat import UnlabeledTarget

__all__ = [
    "Ball",
    "CausalParents",
    "Costs",
    "Decoder",
    "Descent",
    "Edits",
    "Flips",
    "Game",
    "Interventions",
    "L2Ball",
    "LabelFlips",
    "LatentModel",
    "LatentShift",
    "LinfBall",
    "NextToken",
    "Norm",
    "OnlineHull",
    "OpposingSignals",
    "ParentFinder",
    "Parents",
    "PhraseEmission",
    "Player",
    "Poisoning",
    "Radius",
    "ShiftInterventions",
    "StrategicCosts",
    "Strategy",
    "SubpopulationHull",
    "UnlabeledTarget",
    "World",
    "disagreement_loss",
    "near_copies",
    "ridge_map",
    "shrinkage",
]
