"""The built-in attacks, on models that offer nothing but predictions."""

import json
from itertools import product

import pytest
import torch
from sklearn.datasets import load_digits

from harness import AuditLimits, Certificate, Method, Model, Split, Splits, Trial
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.votes.cluster_vote import ClusterVote
from harness.methods.votes.knn_vote import KnnVote
from harness.threat_models import L2Ball, LabelFlips
from harness.threat_models.label_flips.surrogate import Geometry, NearestMean
from support import blobs, training_data

FLIPS, BALL = LabelFlips(budgets=[0]), L2Ball(budgets=[1.0], range=None)


class Means(Model):
    """The nearest mean, with its exact ℓ2 radius."""

    def __init__(self, train):
        classes = range(train.n_classes)
        self.means = torch.stack([train.x[train.y == c].mean(0) for c in classes]).double()
        self.asked = 0

    def predict(self, x):
        self.asked += len(x)
        return torch.cdist(x.double(), self.means).nan_to_num(torch.inf).argmin(1)

    def certify(self, x, threat):
        squares = torch.cdist(x.double(), self.means).square()
        least, winner = squares.min(1)
        radii = (squares - least[:, None]) / (2 * torch.cdist(self.means, self.means)[winner])
        return Certificate(winner, radii.scatter(1, winner[:, None], torch.inf).amin(1))


class ByMeans(Method):
    nan_scores: bool = False

    def fit(self, train):
        model = Means(train)
        if self.nan_scores:
            model.scores = lambda x: x[:, : train.n_classes] * torch.nan
        return model


def auditor(method, threat, x, y, count, **limits):
    """The first `count` examples are audited, and the rest train."""
    classes = int(y.max()) + 1
    train = training_data(method, x[count:], y[count:], classes)
    splits = Split.of(train.x, train.y), Split.of(x[:count], y[:count])
    data = Splits("Data", list(map(str, range(classes))), *splits)
    trial = Trial(method, train, x[:count], True)
    found = threat.evaluation(threat, trial, data, AuditLimits(**limits))._auditor
    found.adversary.model.attack = lambda x, threat: ()
    return found


def costs(rows):
    return torch.tensor([json.loads(finding)["cost"] for finding in rows["finding"]]).double()


def digits(count):
    x, y = (torch.tensor(array[:count]) for array in load_digits(return_X_y=True))
    return torch.nn.functional.normalize(x.float()), y


@pytest.mark.parametrize(
    ("method", "slack"), [(ExactRidge(l2=0.3), 0), (KnnVote(k=61), 0), (ClusterVote(), 2)]
)
def test_flips_meet_an_exact_certificate(method, slack):
    rows = auditor(method, FLIPS, *digits(500), 8, refits=400).run(range(8))
    excess = costs(rows).numpy() - (rows["certified_radius"] + 1)
    assert excess.min() == 0 and excess.sum() <= slack


def test_flips_do_not_depend_on_the_shard():
    whole, part = (
        auditor(ClusterVote(), FLIPS, *digits(200), 3, refits=150).run(positions)
        for positions in (range(3), range(2, 3))
    )
    assert whole["finding"][2] == part["finding"][2]


@pytest.mark.parametrize(
    ("method", "kind", "k"),
    [(KnnVote(k=23), "Neighbours", 23), (ByMeans(), "NearestMean", None)],
)
def test_probes_identify_the_learner(method, kind, k):
    probes = auditor(method, FLIPS, *blobs(200, d=8), 40).adversary._probes
    assert probes.explained and len(probes.models) == 3
    assert (type(probes.closest).__name__, getattr(probes.closest, "k", None)) == (kind, k)


def test_flips_on_the_nearest_mean_against_every_labelling():
    x, y = blobs(22, n_classes=2, d=3)
    train = training_data(ByMeans(), x[:12], y[:12], 2)
    labellings = torch.tensor(list(product((0, 1), repeat=12)))[1:-1]
    means = [side @ train.x / side.sum(1, True) for side in (1.0 - labellings, 1.0 * labellings)]
    excess = []
    for point, winner in zip(x[12:], Means(train).predict(x[12:]).tolist(), strict=True):
        answers = ((point - means[1]).norm(dim=1) < (point - means[0]).norm(dim=1)).long()
        flips = NearestMean(Geometry(train)).flips(point.double(), winner)
        assert answers[(labellings == flips.applied_to(train.y)).all(1)] != winner
        excess.append(len(flips) - int((labellings != train.y).sum(1)[answers != winner].min()))
    assert max(excess) <= 1 and excess.count(0) >= 8


@pytest.mark.parametrize("nan_scores", [False, True])
def test_labels_alone_meet_an_exact_radius_with_fewer_queries_than_dimensions(nan_scores):
    x, y = blobs(44, n_classes=10, d=400)
    found = auditor(ByMeans(nan_scores=nan_scores), BALL, x, y, 4, queries=200)
    rows = found.run(range(4))
    assert costs(rows).numpy() == pytest.approx(rows["certified_radius"], rel=0.02)
    assert found.adversary.model.asked < 4 * (200 + 60)  # the rest bisect and replay


def test_perturbations_do_not_depend_on_the_shard():
    whole, part = (
        auditor(ByMeans(), BALL, *blobs(40, d=30), 3, queries=200).run(positions)
        for positions in (range(3), range(2, 3))
    )
    assert whole["finding"][2] == part["finding"][2]
