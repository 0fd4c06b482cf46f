"""The built-in methods. Importing this package registers them."""

from harness.methods.baselines.logistic_regression import LogisticRegression
from harness.methods.baselines.small_cnn import SmallCnn
from harness.methods.baselines.undefended import Undefended
from harness.methods.gaussian.gaussian_smoothing import GaussianSmoothing
from harness.methods.propagation.linear_bounds import LinearBounds
from harness.methods.propagation.lipschitz_margin import LipschitzMargin
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.sampled_label_smoothing import SampledLabelSmoothing
from harness.methods.smoothing.smoothed_ridge import SmoothedRidge
from harness.methods.votes.cluster_vote import ClusterVote
from harness.methods.votes.knn_vote import KnnVote
from harness.methods.votes.partition_vote import PartitionVote
from harness.methods.votes.spectral_vote import SpectralVote

__all__ = [
    "ClusterVote",
    "ExactRidge",
    "GaussianSmoothing",
    "KnnVote",
    "LinearBounds",
    "LipschitzMargin",
    "LogisticRegression",
    "PartitionVote",
    "SampledLabelSmoothing",
    "SmallCnn",
    "SmoothedRidge",
    "SpectralVote",
    "Undefended",
]
