"""Bounds and stopping rules, on simulated votes whose true probabilities are known."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest, norm

from harness import ABSTAIN
from harness.methods.gaussian.bounds import BOUNDS, RadiusRule
from harness.methods.gaussian.stopping import Look, looks, sample_counts, sample_winner
from harness.utils.intervals import lower_bound

COHEN = RadiusRule("cohen", two_sided=False, n_classes=2)


def voters(probabilities, seed=0):
    """A row of class probabilities per example."""
    generator = np.random.default_rng(seed)
    return lambda rows, draws: generator.multinomial(draws, probabilities[rows])


def certified(probabilities, schedule, targets, bound=COHEN):
    chosen = np.zeros(len(probabilities), int)
    counts = sample_counts(voters(probabilities), chosen, schedule, bound, targets)
    draws, alpha = np.array([(look.draws, look.alpha) for look in schedule])[counts["look"]].T
    return bound.radius(counts["hits"], counts["rival_hits"], draws, alpha), counts["spent"]


def coins(p, count=1):
    return np.stack([np.tile(p, count), 1 - np.tile(p, count)], 1)


@pytest.mark.parametrize(
    ("hits", "n", "p", "radius"),
    [
        (100_000, 100_000, 0.999931, 3.8115),
        (99_000, 100_000, 0.988989, 2.2900),
        (990, 1000, 0.976036, 1.9780),
        (540, 1000, 0.490656, 0),
    ],
)
def test_known_radii(hits, n, p, radius):
    hits = np.array([hits])
    assert lower_bound(hits, n, 0.001) == pytest.approx(p, abs=1e-6)
    assert COHEN.radius(hits, n - hits, n, 0.001) == pytest.approx(radius, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "radii"),
    [
        ("cohen", [0.2533, 1.2816, 2.3263, 3.0902]),
        ("li", [0.2022, 1.0319, 1.9080, 2.5757]),
        ("lecuyer", [0.0592, 0.3903, 0.5549, 0.5689]),
    ],
)
def test_known_bounds(name, radii):
    top = np.array([0.6, 0.9, 0.99, 0.999])
    assert BOUNDS[name](top, 1 - top) == pytest.approx(radii, abs=1e-4)


def test_no_older_bound_passes_the_one_that_a_half_space_attains():
    generator = np.random.default_rng(0)
    top = np.concatenate([generator.uniform(0.01, 1, 900), 1 - np.geomspace(1e-10, 0.5, 100)])
    share = np.concatenate([generator.uniform(1e-6, 1, 900), np.full(100, 1 - 1e-6)])
    rival = np.minimum(top, 1 - top) * share
    for name in ("li", "lecuyer"):
        radius = BOUNDS[name](top, rival)
        assert ((radius >= 0) & (radius <= BOUNDS["cohen"](top, rival))).all()


@pytest.mark.parametrize("p", [0.5, 0.7, 0.95, 0.999])
def test_a_fixed_sample_overclaims_within_alpha_exactly(p):
    hits = np.arange(1001)
    wrong = COHEN.radius(hits, 1000 - hits, 1000, 0.05) > norm.ppf(p)
    assert binom.pmf(hits, 1000, p)[wrong].sum() <= 0.05


def overclaims(schedule, truth):
    """At the boundary of a decision: the target lies a hair beyond the true radius."""
    radius, _ = certified(coins(norm.cdf(truth), 4000), schedule, [truth + 1e-9])
    return (radius > truth).mean()


@pytest.mark.parametrize("truth", [0.0, 1.0, 2.0])
def test_the_sequential_rule_overclaims_within_alpha_and_reusing_alpha_does_not(truth):
    schedule = looks(100_000, 0.05, sequential=True)
    assert 0.005 < overclaims(schedule, truth) <= 0.05
    assert overclaims([Look(look.draws, 0.05) for look in schedule], truth) > 0.1


@pytest.mark.parametrize("n", [1, 99, 130, 131, 1000, 100_001, 10**9])
def test_looks_spend_alpha_once(n):
    schedule = looks(n, 0.001, sequential=True)
    assert sum(look.alpha for look in schedule) == pytest.approx(0.001)
    draws = [look.draws for look in schedule]
    assert draws == sorted(set(draws)) and draws[-1] == n


def test_stopping_early_saves_draws_and_keeps_the_accuracy():
    truth = np.random.default_rng(0).uniform(-0.5, 4.5, 2000)
    targets = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3])
    fixed, _ = certified(coins(norm.cdf(truth)), looks(100_000, 0.001, False), targets)
    early, spent = certified(coins(norm.cdf(truth)), looks(100_000, 0.001, True), targets[1:])
    assert spent.mean() < 100_000 / 8
    assert abs((fixed[:, None] > targets).mean(0) - (early[:, None] > targets).mean(0)).max() < 0.01


@pytest.mark.parametrize("sequential", [False, True])
def test_two_sided_certifies_a_plurality_within_alpha(sequential):
    probabilities = np.tile([0.4, 0.15, 0.15, 0.15, 0.15], (2000, 1))
    truth = (norm.ppf(0.4) - norm.ppf(0.15)) / 2
    schedule = looks(20_000, 0.2, sequential)
    one, _ = certified(probabilities, schedule, [0.85 * truth], RadiusRule("cohen", False, 5))
    two, _ = certified(probabilities, schedule, [0.85 * truth], RadiusRule("cohen", True, 5))
    assert not one.any()
    assert (two > truth).mean() <= 0.2 and np.median(two) > 0.8 * truth


def test_two_sided_splits_alpha_over_the_classes():
    radius = RadiusRule("cohen", True, 11).radius(np.array([600]), np.array([100]), 1000, 0.02)
    top = binomtest(600, 1000, alternative="greater").proportion_ci(1 - 0.01).low
    rival = binomtest(100, 1000, alternative="less").proportion_ci(1 - 0.001).high
    assert radius == pytest.approx((norm.ppf(top) - norm.ppf(rival)) / 2)


@pytest.mark.parametrize("sequential", [False, True])
def test_predictions_are_wrong_within_alpha(sequential):
    schedule = looks(2000, 0.05, sequential)
    tie = np.tile([0.4 + 1e-9, 0.4, 0.2 - 1e-9], (4000, 1))
    assert 0.002 < (sample_winner(voters(tie), 4000, 3, schedule) > 0).mean() <= 0.05 / 2 + 0.005
    clear = np.tile([0.2, 0.5, 0.3], (100, 1))
    assert (sample_winner(voters(clear), 100, 3, schedule) == 1).all()


def test_predict_is_the_binomial_test():
    votes = np.array([[first, 100 - first, 7] for first in range(50, 101)])
    winners = sample_winner(lambda rows, _: votes[rows], len(votes), 3, [Look(107, 0.01)])
    expected = [
        0 if binomtest(k, k + max(100 - k, 7)).pvalue <= 0.01 else ABSTAIN for k, _, _ in votes
    ]
    assert winners.tolist() == expected
