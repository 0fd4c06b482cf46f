import math
from statistics import median

import pytest
import torch
from scipy.special import ndtr

from harness import Data
from harness.methods.learners.coral import Coral
from harness.methods.learners.erm import Erm
from harness.methods.learners.irm import Irm
from harness.methods.learners.vrex import Vrex
from harness.methods.subspaces.ifm import Ifm
from harness.methods.subspaces.isr import Isr
from harness.methods.subspaces.moments import Moments
from harness.threat_models import Interventions
from harness.threat_models.interventions.exact import LinearRule
from harness.threat_models.interventions.generator import LatentGaussian

OPTIMUM = ndtr(1.5)
IFM, BY_MEAN, BY_COVARIANCE = (
    Ifm(invariant=3),
    Isr(invariant=3),
    Isr(invariant=3, moment="covariance"),
)


def drawn(**keys):
    data = LatentGaussian(**{"mode": "population", "n_test": 1} | keys).load()
    x, y, group = data.train.x, data.train.y, data.train.group
    return Data(
        x=x, y=y, group=group, n_classes=2, seed=0, population=data.population
    ), data.generator


def ball_accuracy(method, **keys):
    train, world = drawn(**keys)
    weight, bias = method.seeded_fit(train).affine()
    [ball] = Interventions(budgets=[1], relative=True).balls(world)
    return LinearRule.on_inputs(world, weight[1], float(bias[1])).worst(ball)[0]


def test_each_round_matches_the_moments_and_about_halves_the_features():
    moments, basis, sizes = Moments.of(drawn()[0]), torch.eye(35).double(), []
    for new in range(1, 5):
        basis = IFM.match(basis, moments, new - 1, new)
        assert ((moments.mean[new] - moments.mean[new - 1]) @ basis).abs().max() < 1e-8
        gap = moments.covariance[new] - moments.covariance[new - 1]
        assert (basis.T @ gap @ basis).abs().max() < 1e-8
        sizes.append(basis.shape[1])
    assert sizes == pytest.approx([18, 9, 5, 3], abs=1)


@pytest.mark.parametrize("d_e", [8, 32, 128])
def test_ifm_needs_logarithmically_many_environments_and_more_than_two(d_e):
    for seed in range(3):
        enough = round(math.log2(d_e)) + 1
        assert ball_accuracy(IFM, d_e=d_e, environments=enough, seed=seed) == pytest.approx(OPTIMUM)
        assert ball_accuracy(IFM, d_e=d_e, environments=2, seed=seed) < 0.8


def test_isr_by_means_needs_one_more_environment_than_dimensions():
    assert ball_accuracy(BY_MEAN, d_e=8, environments=9) == pytest.approx(OPTIMUM, abs=1e-5)
    assert ball_accuracy(BY_MEAN, d_e=8, environments=8) < OPTIMUM - 0.01


def test_isr_by_covariances_needs_two_that_differ():
    assert ball_accuracy(BY_COVARIANCE, environments=2) == pytest.approx(OPTIMUM, abs=1e-5)
    assert ball_accuracy(BY_COVARIANCE, environments=2, smoothed=False) < 0.8


def test_with_equal_covariances_ifm_removes_one_dimension_a_round():
    assert IFM.fit(drawn(smoothed=False)[0]).notes == {"features kept": 30}


def test_unequal_classes():
    odds = math.log(0.2 / 0.8)
    best = 0.2 * ndtr(1.5 + odds / 3) + 0.8 * ndtr(1.5 - odds / 3)
    for method in (IFM, BY_COVARIANCE):
        assert ball_accuracy(method, prior=0.2) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "known"),
    [
        (Erm(l2=0), (0.136, 0.685)),
        (Irm(l2=0), (0.140, 0.780)),
        (Vrex(l2=0, lam=100), (0.141, 0.850)),
        (Coral(l2=0, lam=50, per_class=True), (0.163, 0.926)),  # pairs give twice the variance
        (BY_MEAN, (0.151, 0.933)),
    ],
    ids=lambda value: getattr(value, "kind", None),
)
def test_known_ball_accuracies_at_6_and_33_environments(method, known):
    found = [
        sum(ball_accuracy(method, environments=e, seed=s) for s in range(4)) / 4 for e in (6, 33)
    ]
    assert found == pytest.approx(known, abs=0.06)


def test_from_samples_pairs_amplify_noise_and_pooling_does_not():
    def typical(method):
        return median(ball_accuracy(method, mode="sample", n=20_000, seed=s) for s in range(7))

    assert 0.45 < typical(Ifm(invariant=3, pooled=False)) < 0.85 < typical(IFM)
    assert ball_accuracy(IFM, mode="sample", n=20_000, environments=2) < 0.8
    assert typical(BY_COVARIANCE) == pytest.approx(0.923, abs=0.01)


@pytest.mark.parametrize("method", [IFM, BY_MEAN, BY_COVARIANCE], ids=["ifm", "mean", "covariance"])
def test_constant_inputs_and_an_offset_change_nothing(method):
    train, _ = drawn(mode="sample", d_e=2, n=500)
    shifted = torch.nn.functional.pad(train.x + 3, (0, 1), value=0)
    padded = Data(x=shifted, y=train.y, group=train.group, n_classes=2, seed=0)
    same = method.seeded_fit(train).predict(train.x) == method.seeded_fit(padded).predict(shifted)
    assert same.double().mean() > 0.97
