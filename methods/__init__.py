"""The built-in methods. Importing this package registers them."""

from harness.methods.adaptation.adversarial import AdversarialAdaptation
from harness.methods.adaptation.batch_norm import BatchNormStatistics
from harness.methods.adaptation.dare import Dare, JustInTimeDare
from harness.methods.adaptation.oracle import TargetOracle
from harness.methods.baselines.given_logits import GivenLogits
from harness.methods.baselines.logistic_regression import LogisticRegression
from harness.methods.baselines.small_cnn import SmallCnn
from harness.methods.baselines.undefended import Undefended
from harness.methods.causal.icp import Icp
from harness.methods.gaussian.gaussian_smoothing import GaussianSmoothing
from harness.methods.learners.batches import Batch
from harness.methods.learners.coral import Coral
from harness.methods.learners.dann import Dann
from harness.methods.learners.dfr import Dfr
from harness.methods.learners.erm import Erm
from harness.methods.learners.group_dro import GroupDro
from harness.methods.learners.irm import Irm
from harness.methods.learners.learner import Penalised
from harness.methods.learners.reweighting import Reweighting
from harness.methods.learners.vrex import Vrex
from harness.methods.players.fixed_step import FixedStep
from harness.methods.players.follow_the_leader import FollowTheLeader
from harness.methods.players.minimax import MinimaxPlayer
from harness.methods.propagation.linear_bounds import LinearBounds
from harness.methods.propagation.lipschitz_margin import LipschitzMargin
from harness.methods.references.decoy import Decoy
from harness.methods.references.feasible_irm import FeasibleIrm
from harness.methods.references.invariant import OptimalInvariant
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.sampled_label_smoothing import SampledLabelSmoothing
from harness.methods.smoothing.smoothed_ridge import SmoothedRidge
from harness.methods.subspaces.ifm import Ifm
from harness.methods.subspaces.isr import Isr
from harness.methods.votes.cluster_vote import ClusterVote
from harness.methods.votes.knn_vote import KnnVote
from harness.methods.votes.partition_vote import PartitionVote
from harness.methods.votes.spectral_vote import SpectralVote

__all__ = [
    "AdversarialAdaptation",
    "Batch",
    "BatchNormStatistics",
    "ClusterVote",
    "Coral",
    "Dann",
    "Dare",
    "Decoy",
    "Dfr",
    "Erm",
    "ExactRidge",
    "FeasibleIrm",
    "FixedStep",
    "FollowTheLeader",
    "GaussianSmoothing",
    "GivenLogits",
    "GroupDro",
    "Icp",
    "Ifm",
    "Irm",
    "Isr",
    "JustInTimeDare",
    "KnnVote",
    "LinearBounds",
    "LipschitzMargin",
    "LogisticRegression",
    "MinimaxPlayer",
    "OptimalInvariant",
    "PartitionVote",
    "Penalised",
    "Reweighting",
    "SampledLabelSmoothing",
    "SmallCnn",
    "SmoothedRidge",
    "SpectralVote",
    "TargetOracle",
    "Undefended",
    "Vrex",
]
