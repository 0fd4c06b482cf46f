"""Figures computed independently of this code, on real CIFAR-10 features."""

from functools import cache

import pytest
import torch

from harness.data import Dataset
from harness.features.linear import Normalize
from harness.methods.aggregation.partition_vote import PartitionVote
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.smoothed_ridge import SmoothedRidge
from harness.methods.votes.knn_vote import KnnVote
from harness.methods.votes.spectral_vote import SpectralVote
from support import THREAT, fitted

RIDGE, SMOOTHED = ExactRidge(l2=1000), SmoothedRidge(l2=1000, q=0.12)


pytestmark = pytest.mark.xdist_group("reference figures")


@cache
def loaded(path):
    data = Dataset.model_validate({"kind": "arrays", "path": path}).load()
    return data, *Normalize().apply(data.train.x, data.test.x, torch.device("cpu"))


@pytest.fixture
def certify(real_data):
    data, train, test = loaded(real_data("cifar10_dinov2s_112.npz"))

    def on_first(count, method):
        claim = fitted(method, train, data.train.y, 10).certify(test[:count], THREAT)
        return claim, claim.radius.where(claim.prediction == data.test.y[:count], -1)

    return on_first


def test_first_eight_points(certify):
    exact, smoothed = certify(8, RIDGE)[0], certify(8, SMOOTHED)[0]
    assert exact.prediction.tolist() == smoothed.prediction.tolist() == [3, 8, 8, 0, 6, 6, 1, 6]
    assert exact.radius.tolist() == [149, 718, 994, 225, 465, 637, 965, 26]
    assert smoothed.radius.tolist() == [39, 419, 624, 76, 257, 353, 574, 2]
    expected = [-147.70, -1527.46, -2271.41]
    assert smoothed.details["log_error"][:3].tolist() == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(
    ("method", "count", "median", "shares", "slack"),
    [
        (RIDGE, 10_000, 385, [0.815, 0.732, 0.673, 0.487, 0.071], 0),
        # The reference has 137, the lower of the two middle radii; 150 of 300 reach 138.
        (ExactRidge(l2=1), 300, 138, [0.860, 0.580, 0.407, 0.037, 0], 0),
        # The reference has 0.805, which counts an abstention as right.
        (SMOOTHED, 200, 161, [0.800, 0.555, 0.485, 0.275, 0], 0),
        (KnnVote(k=5000), 300, 411, [0.697, 0.653, 0.620, 0.510, 0.210], 0),
        # These depend on a random partition, and on details of the graph.
        (PartitionVote(parts=1000), 300, 227, [0.800, 0.637, 0.580, 0.217, 0], 0.025),
        (SpectralVote(k=4000), 1000, 1137, [0.787, 0.777, 0.759, 0.691, 0.553], 0.015),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_table(certify, method, count, median, shares, slack):
    _, radius = certify(count, method)
    found = [(radius >= budget).double().mean() for budget in (0, 100, 175, 400, 1000)]
    assert found == pytest.approx(shares, abs=slack + 0.00051)
    assert -(-radius).median() == pytest.approx(median, rel=2 * slack)
