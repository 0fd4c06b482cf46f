"""The built-in methods. Importing this package registers them, and suites name them by kind."""

# ruff: noqa: F401
from harness.methods.adaptation import adversarial, batch_norm, dare, oracle
from harness.methods.aggregation import (
    bagging,
    dpa,
    finite_aggregation,
    partition_vote,
    run_off,
    white_box,
)
from harness.methods.aggregation.hashing import content_hashes
from harness.methods.baselines import (
    given_logits,
    logistic_regression,
    random_subspace,
    small_cnn,
    undefended,
)
from harness.methods.causal import anchor, icp
from harness.methods.decoders import guarded, plain
from harness.methods.estimators import estimator, fitted
from harness.methods.full_batch import optimisers
from harness.methods.gaussian import gaussian_smoothing, recipes
from harness.methods.gaussian.gaussian_smoothing import RandomizedSmoothing
from harness.methods.learners import coral, dann, dfr, erm, group_dro, irm, reweighting, vrex
from harness.methods.learners.batches import Batch
from harness.methods.learners.learner import Learner, Penalised
from harness.methods.learners.state import TrainingState
from harness.methods.players import fixed_step, follow_the_leader, minimax
from harness.methods.propagation import interval_bounds, linear_bounds, lipschitz_margin, milp
from harness.methods.references import decoy, feasible_irm, invariant
from harness.methods.ridge import exact_ridge
from harness.methods.smoothing import sampled_label_smoothing, smoothed_ridge
from harness.methods.smoothing.sampled_label_smoothing import RandomizedLabelSmoothing
from harness.methods.strategic import hinge
from harness.methods.subspaces import ifm, isr
from harness.methods.votes import (
    cluster_vote,
    knn_vote,
    matched_vote,
    nearest_neighbours,
    spectral_vote,
)
from harness.methods.votes.counting import (
    LabelVote,
    certify_vote,
    collect_votes,
    count_votes,
    fit_voters,
    vote_margin,
)

__all__ = [
    "Batch",
    "LabelVote",
    "Learner",
    "Penalised",
    "RandomizedLabelSmoothing",
    "RandomizedSmoothing",
    "TrainingState",
    "certify_vote",
    "collect_votes",
    "content_hashes",
    "count_votes",
    "fit_voters",
    "vote_margin",
]
