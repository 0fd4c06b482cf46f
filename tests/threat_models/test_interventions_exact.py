"""The closed forms, against sampling, grids and known values."""

import math

import numpy as np
import pytest
import torch
from scipy.special import ndtr
from scipy.stats import chi2

from harness import Data
from harness.methods.references.decoy import Decoy
from harness.methods.references.feasible_irm import FeasibleIrm
from harness.threat_models import Interventions, World
from harness.threat_models.interventions.ball import EnvironmentBall, Intervention
from harness.threat_models.interventions.exact import LinearRule
from harness.threat_models.interventions.generator import LatentGaussian
from harness.threat_models.interventions.world import Environment


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


def isotropic(mean, variance=1.0):
    return Environment(mean, variance * torch.eye(len(mean), dtype=torch.float64))


def small_world(*environments, prior=0.5):
    mixing = LatentGaussian(d_c=1, d_e=len(environments[0].mean)).world().layers
    return World(prior, vector(1), 1, list(environments), mixing)


def reference(method, world):
    nothing = torch.zeros(0)
    return method.fit(Data(x=nothing, y=nothing, n_classes=2, seed=0, generator=world))


def sampled(world, predict, environment, count):
    noise = world.noise(count, np.random.default_rng(0))
    x = world.inputs(noise, environment.mean, environment.root)
    return float((predict(x) == noise.y).double().mean())


def flipped(environment):
    return Environment(-environment.mean, environment.covariance)


def test_the_closed_form_matches_a_million_samples():
    world = LatentGaussian(d_c=2, d_e=3, prior=0.3, mean_variance=1).world()
    weight, environment = vector(0.5, -1, 0.3, 0.2, 1), world.environments[0]
    exact = LinearRule.on_inputs(world, weight, 0.7).accuracy(environment)
    found = sampled(world, lambda x: (x @ weight + 0.7 > 0).long(), environment, 10**6)
    assert abs(found - exact) < 4 * math.sqrt(exact * (1 - exact) / 10**6)


def random_case(stream):
    world = small_world(isotropic(vector(0, 0)), prior=stream.uniform(0.05, 0.95))
    rule = LinearRule(world, torch.tensor(stream.normal(size=3)), 2 * stream.normal())
    centre = isotropic(torch.tensor(stream.normal(size=2)))
    return rule, EnvironmentBall(centre, stream.uniform(0, 2), (0.1, stream.uniform(1, 8)))


def test_no_environment_in_the_ball_is_worse_and_the_witness_attains_the_bound():
    stream, inside = np.random.default_rng(0), 0
    for _ in range(200):
        rule, ball = random_case(stream)
        certified, witness = rule.worst(ball)
        assert witness in ball
        assert rule.accuracy(isotropic(witness.mean, witness.scale**2)) == pytest.approx(certified)
        inside += witness.scale not in ball.scales
        # A grid over the disc's rim and the deviations, from the formula itself.
        angle, scale = np.linspace(0, 2 * np.pi, 720)[:, None], np.linspace(*ball.scales, 400)
        (own, *w), b, prior = rule.latent.tolist(), rule.bias, rule.world.prior
        means = ball.centre.mean.numpy() + ball.radius * np.c_[np.cos(angle), np.sin(angle)]
        m, s = own + (means @ w)[:, None], np.sqrt(own**2 + scale**2 * np.dot(w, w))
        least = (prior * ndtr((m + b) / s) + (1 - prior) * ndtr((m - b) / s)).min()
        assert certified - 1e-12 <= least < certified + 1e-3
        wider = EnvironmentBall(ball.centre, ball.radius + 0.1, ball.scales)
        assert rule.worst(wider)[0] <= certified
    assert inside >= 5  # where looking only at the ends of the range would be unsound


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_the_bound_does_not_depend_on_the_size_of_the_weights(size):
    rule, ball = random_case(np.random.default_rng(1))
    scaled = LinearRule(rule.world, size * rule.latent, size * rule.bias)
    assert scaled.worst(ball)[0] == pytest.approx(rule.worst(ball)[0])


@pytest.mark.parametrize(("bias", "accuracy"), [(1, 0.3), (0, 0.7), (-1, 0.7)])
def test_a_constant_predictor(bias, accuracy):
    world = small_world(isotropic(vector(1)), prior=0.3)
    ball = EnvironmentBall(world.environments[0], 5, (1, 2))
    assert LinearRule(world, vector(0, 0), bias).worst(ball)[0] == pytest.approx(accuracy)


def test_the_feasible_irm_solution():
    world = small_world(isotropic(vector(2, 0, 0)), isotropic(vector(0, 2, 0), 2))
    weight, bias = reference(FeasibleIrm(), world).affine()
    rule = LinearRule.on_inputs(world, weight[1], float(bias[1]))
    assert rule.latent.tolist() == pytest.approx([2, 0.8, 1.6, 0]) and rule.irm_penalty() < 1e-14
    known = [(0.91014, 0.55925, 0.24985, 2.0125), (0.94657, 0.35491, 0.14508, 2.9069)]
    for number, environment in enumerate(world.environments):
        [ball] = Interventions(budgets=[1], around=number).balls(world)
        accuracies = rule.accuracy(environment), rule.accuracy(flipped(environment))
        assert (*accuracies, 1 - rule.worst(ball)[0]) == pytest.approx(known[number][:3], abs=6e-6)
        assert rule.break_even(environment) == pytest.approx(known[number][3], abs=6e-5)


def test_a_feasible_solution_with_more_environments_than_dimensions():
    world = small_world(isotropic(vector(2)), isotropic(vector(3), 2))
    rule = LinearRule(world, vector(1 + 5**0.5, 2), 0)
    environments = [*world.environments, *map(flipped, world.environments)]
    known = [0.97142, 0.98418, 0.42042, 0.26008]
    assert list(map(rule.accuracy, environments)) == pytest.approx(known, abs=6e-6)
    assert rule.irm_penalty() < 1e-10 < 1e-4 < LinearRule(world, vector(1, 2), 0).irm_penalty()


def test_the_feasible_solution_under_smoothed_covariances():
    world = LatentGaussian(prior=0.3).world()
    weight, bias = reference(FeasibleIrm(), world).affine()
    rule = LinearRule.on_inputs(world, weight[1], float(bias[1]))
    invariant = LinearRule(world, world.invariant_weights, world.log_odds)
    assert rule.irm_penalty() < 1e-10 and rule.leak > 0.05
    assert all(rule.accuracy(e) > invariant.accuracy(e) for e in world.environments)
    with pytest.raises(ValueError, match="fewer environments than dimensions"):
        reference(FeasibleIrm(), LatentGaussian(d_e=2).world())


def test_the_decoy():
    axes = torch.eye(64, dtype=torch.float64)
    world = small_world(*(isotropic(3 * axes[e]) for e in range(4)))
    model = reference(Decoy(), world)
    assert model.inner.environmental.tolist() == pytest.approx([1.5] * 4 + [0] * 60, abs=1e-3)
    assert sampled(world, model.predict, world.environments[0], 20_000) == pytest.approx(
        0.841, abs=0.01
    )
    test = isotropic(28 * axes[-1] - 3 * axes[:4].sum(0))
    assert sampled(world, model.predict, test, 20_000) < 0.001


def test_the_decoy_strays_from_the_invariant_predictor_as_seldom_as_chi_square_says():
    world = LatentGaussian(d_e=8).world()
    environment, noise = world.environments[0], world.noise(50_000, np.random.default_rng(0))
    z_e = world.unmix(world.inputs(noise, environment.mean, environment.root))[:, 3:]
    for epsilon in (1.2, 2, 3):
        strays = 1 - reference(Decoy(epsilon=epsilon), world).inner.familiar(z_e).double().mean()
        assert 0 < strays <= 1.1 * chi2.sf(8 * epsilon, 8)


def test_the_bound_for_any_predictor_is_attained_by_a_half_space():
    centre = Environment(vector(1, 0.5), torch.diag(vector(9, 0.25)))
    world, ball = small_world(centre), EnvironmentBall(centre, 0.8, (2, 2))
    along_the_narrow_axis = LinearRule(world, vector(0, 0, 1), 0)
    assert ball.accuracy_anywhere(ndtr(0.5)) == pytest.approx(along_the_narrow_axis.worst(ball)[0])
    stream = np.random.default_rng(0)
    for _ in range(100):
        rule = LinearRule(world, torch.tensor(stream.normal(size=3)), stream.normal())
        at_centre = rule.worst(EnvironmentBall(centre, 0, ball.scales))[0]
        assert ball.accuracy_anywhere(at_centre) <= rule.worst(ball)[0]


def test_membership():
    ball = EnvironmentBall(isotropic(vector(1, 0)), 2, (1, 3))
    assert Intervention(vector(1, 2), 3) in ball
    assert (
        Intervention(vector(1, 2.001), 2) not in ball
        and Intervention(vector(1, 0), 0.99) not in ball
    )


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_the_mixing_is_inverted(layers):
    world = LatentGaussian(layers=layers).world()
    z = torch.randn(50, 35, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert (world.unmix(world.mix(z)) - z).abs().max() < 1e-8
    assert torch.allclose(world.mix(-z), -world.mix(z)) == (layers == 1)
    singular_values = torch.linalg.svdvals(world.layers[0])
    assert 0.5 <= singular_values.min() < 0.8 and 1.7 < singular_values.max() <= 2


def test_samples_have_the_populations_moments_and_environments_are_nested():
    keys = {"d_c": 2, "d_e": 2, "prior": 0.3, "mean_variance": 1, "variance": (0.5, 2)}
    train = LatentGaussian(environments=2, n=200_000, **keys).load().train
    exact = LatentGaussian(environments=3, mode="population", **keys).load()
    assert not len(exact.train) and train.y.double().mean() == pytest.approx(0.3, abs=0.005)
    for group in range(2):
        for label in range(2):
            x = train.x[(train.group == group) & (train.y == label)]
            assert torch.allclose(x.mean(0), exact.population.mean[group, label], atol=0.05)
            assert torch.allclose(
                x.T.cov(), exact.population.covariance[group], atol=0.05, rtol=0.05
            )
