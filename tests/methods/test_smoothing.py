import itertools
import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from scipy.stats import binom

from harness import ABSTAIN
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing import chernoff, noise
from harness.methods.smoothing.noise import kl_radius, log_thresholds, noisy_labels, tight_radius
from harness.methods.smoothing.sampled_label_smoothing import SampledLabelSmoothing
from harness.methods.smoothing.smoothed_ridge import SmoothedRidge
from harness.methods.votes.knn_vote import KnnVote
from support import THREAT, Enumeration, blobs, fitted, tiny_problem, training_data


@pytest.mark.parametrize(
    ("q", "n_classes", "expected"),
    [
        (0.1, 2, [-2.890372, -7.284821, -19.438095, -178.766970, -1761.918444]),
        (0.12, 10, [-4.882802, -13.262111, -39.195358, -367.148210, -3636.231388]),
        (0.3, 10, [-3.737670, -7.841584, -23.049553, -206.855298, -2034.718241]),
    ],
)
def test_threshold_table(q, n_classes, expected):
    table = log_thresholds(q, n_classes, 1000)
    assert table[[1, 3, 10, 100, 1000]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("q", "n_classes"), [(0.2, 2), (0.499, 2), (0.5, 3), (1e-4, 3), (0.7, 4)])
def test_thresholds_equal_neyman_pearson_over_all_outcomes(q, n_classes):
    def chance(outcome, label):
        return math.prod(1 - q if k == label else q / (n_classes - 1) for k in outcome)

    for r in range(1, 6):
        pairs = [
            (chance(o, 1), chance(o, 0)) for o in itertools.product(range(n_classes), repeat=r)
        ]
        left, clean = 0.5, 0.0
        for flipped, original in sorted(pairs, key=lambda pair: pair[1] / pair[0]):
            taken = min(left, flipped)
            left, clean = left - taken, clean + original * taken / flipped
        assert log_thresholds(q, n_classes, 5)[r] == pytest.approx(math.log(clean), abs=1e-7)


def test_radius_steps_at_the_thresholds_and_stops_at_n():
    table = log_thresholds(0.2, 5, 300)
    assert tight_radius(table[1:] - 1e-7, 0.2, 5, 1000).tolist() == list(range(1, 301))
    assert tight_radius(table[1:], 0.2, 5, 1000).tolist() == list(range(300))
    assert (
        tight_radius(np.array([-1e6]), 0.2, 5, 100)
        == kl_radius(np.array([-1e6]), 0.2, 5, 100)
        == 100
    )


def test_kl_radius_follows_its_formula_and_is_looser():
    log_error = -np.geomspace(0.7, 500, 200)
    kl, tight = (rule(log_error, 0.12, 10, 10_000) for rule in (kl_radius, tight_radius))
    per_flip = (0.88 - 0.12 / 9) * math.log(0.88 * 9 / 0.12)
    room = -np.log(4 * np.exp(log_error) * (1 - np.exp(log_error))) / 2
    assert (kl * per_flip < room).all() and ((kl + 1) * per_flip >= room).all()
    assert (kl <= tight).all() and kl[-1] < 0.6 * tight[-1]


def smoothing_problem(seed, n):
    """Ties from the tiny integers, and weights of one sign, which give radii above zero."""
    x, test = tiny_problem(seed, n)
    return (x + 4, test + 4) if seed % 2 else (x, test)


@pytest.mark.parametrize("radius", ["tight", "kl"])
@pytest.mark.parametrize(("n_classes", "n", "q"), [(2, 7, 0.02), (3, 5, 0.01)])
def test_analytic_bound_against_the_exactly_smoothed_classifier(n_classes, n, q, radius):
    largest = 0
    for seed in range(2):
        x, test = smoothing_problem(seed, n)
        chances = Enumeration(ExactRidge(l2=50), x, test, n_classes).smoothed(q)
        every = Enumeration(SmoothedRidge(l2=50, q=q, radius=radius), x, test, n_classes)
        truth = torch.minimum(every.true_radii(chances.argmax(2)), every.true_radii())
        assert (every.predictions != ABSTAIN).all()
        rows = zip(every.claims(), every.predictions, chances, truth, strict=True)
        for claim, plain, chance, true_radius in rows:
            made = claim.prediction != ABSTAIN
            assert (claim.prediction == plain)[made].all()
            error = 1 - chance[made].gather(1, claim.prediction[made, None])[:, 0]
            assert (error <= claim.details["log_error"][made].exp() + 1e-12).all()
            assert (claim.radius <= true_radius)[made].all()
            largest = max(largest, int(claim.radius.max()))
    assert largest >= (radius == "tight")


def test_the_answer_stands_inside_the_radius_even_where_the_bound_then_fails():
    x, y = torch.tensor([8.0] * 10 + [1.0] * 100)[:, None], torch.zeros(110, dtype=torch.long)
    assert fitted(SmoothedRidge(q=0.1), x, y, 2).certify(x[-1:], THREAT).radius == 10
    attacked = fitted(SmoothedRidge(q=0.1), x, (torch.arange(110) < 10).long(), 2)
    assert attacked.certify(x[-1:], THREAT).prediction == ABSTAIN
    assert attacked.predict(x[-1:]) == 0


def test_a_radius_that_the_bound_does_not_prove_for_plain_ridge_is_checked_exactly(monkeypatch):
    """The tight rule goes that far only with hundreds of classes, so it is made to here."""
    (x, y), (test, _) = blobs(200), blobs(20, seed=1)
    exact = fitted(ExactRidge(), x, y, 3).certify(test, THREAT).radius
    monkeypatch.setattr(noise, "tight_radius", lambda bound, *_: np.full(len(bound), 200))
    assert fitted(SmoothedRidge(), x, y, 3).certify(test, THREAT).radius.equal(exact)


@pytest.mark.parametrize(("n_classes", "outlier"), [(2, 1), (4, 1), (4, 30)])
def test_bound_equals_a_plain_minimisation_summed_over_rivals(n_classes, outlier):
    (x, y), (test, _) = blobs(2000, n_classes), blobs(12, n_classes, seed=1)
    x[0] *= outlier
    test[0] = torch.eye(5)[0]  # equally far from every rival, so that all their bounds count
    q = 0.2
    model = fitted(SmoothedRidge(l2=500, q=q), x, y, n_classes)
    chances = np.where(np.eye(n_classes)[y], 1 - q, q / (n_classes - 1)).T

    def bound(a, c, o):
        rest = np.maximum(1 - chances[c] - chances[o], 0)
        return minimize_scalar(
            lambda t: np.log(chances[c] * np.exp(-t * a) + chances[o] * np.exp(t * a) + rest).sum(),
            bounds=(0, 500),
            method="bounded",
        ).fun

    weights = model.ridge.weights(test).numpy()
    expected = [
        min(logsumexp([bound(a / abs(a).max(), c, o) for o in range(n_classes) if o != c]), 0)
        for a, c in zip(weights, model.ridge.predict(test).tolist(), strict=True)
    ]
    excess = model.certify(test, THREAT).details["log_error"].numpy() - expected
    assert excess.min() > -1e-7 and excess.max() < 2e-3


def test_it_certifies_nothing_on_a_coin_toss():
    model = fitted(SmoothedRidge(q=0.1), torch.ones(4, 1), torch.tensor([0, 0, 1, 1]), 2)
    assert model.certify(torch.ones(1, 1), THREAT).prediction == ABSTAIN


def test_label_noise_has_the_declared_distribution():
    noisy = noisy_labels(torch.full((200_000,), 2), 0.3, 4, torch.Generator().manual_seed(0))
    assert (noisy.bincount() / 200_000).tolist() == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.004)


@pytest.mark.parametrize(("n_classes", "n", "q"), [(2, 7, 0.15), (3, 5, 0.1)])
@pytest.mark.parametrize("base", [ExactRidge(l2=50), KnnVote(k=5)])
def test_sampled_radius_against_the_exactly_smoothed_classifier(base, n_classes, n, q):
    x, test = (part + 4 for part in smoothing_problem(1, n))
    every = Enumeration(base, x, test, n_classes)
    likeliest = every.smoothed(q).argmax(2)
    truth, largest = every.true_radii(likeliest), 0
    method = SampledLabelSmoothing(base=base, q=q, samples=700)
    for row in range(0, len(truth), (len(truth) - 1) // 8):
        claim = fitted(method, x, every.labellings[row], n_classes, noise_seed=row).certify(
            test, THREAT
        )
        made = claim.prediction != ABSTAIN
        assert claim.basis == "probabilistic"
        assert (claim.prediction == likeliest[row])[made].all()
        assert (claim.radius <= truth[row])[made].all()
        largest = max(largest, int(claim.radius.max()))
    assert largest >= 1


def test_sampled_bound_is_clopper_pearson_with_alpha_split_over_classes():
    x, y = blobs(30)
    method = SampledLabelSmoothing(q=0.4, samples=50)
    claim = method.fit(training_data(method, x, y, 3, alpha=0.06)).certify(x, THREAT)
    misses, error = 50 - claim.details["hits"].numpy(), claim.details["log_error"].exp().numpy()
    assert len(set(misses)) > 3
    assert binom.cdf(misses, 50, error) == pytest.approx(0.02)


def test_the_grid_alone_is_an_upper_bound(monkeypatch):
    """It is all that far rivals get."""
    (x, y), (test, _) = blobs(500, 4), blobs(40, 4, seed=1)
    model = fitted(SmoothedRidge(l2=500, q=0.2), x, y, 4)
    exact = model.certify(test, THREAT).details["log_error"]
    monkeypatch.setattr(chernoff, "NEAR", 0)
    excess = model.certify(test, THREAT).details["log_error"] - exact
    assert excess.min() > -2e-4 and 0 < excess.max() < 0.5


def test_rivals_beyond_those_refined_keep_a_sound_and_close_bound(monkeypatch):
    (x, y), (test, _) = blobs(3000, 40, d=40, spread=0.3), blobs(10, 40, d=40, spread=0.3, seed=1)
    model = fitted(SmoothedRidge(l2=500, q=0.2), x, y, 40)
    exact = model.certify(test, THREAT).details["log_error"]
    monkeypatch.setattr(chernoff, "MOST_REFINED", 1)
    quick = model.certify(test, THREAT).details["log_error"]
    assert (exact < -10).all() and (quick > exact).any()
    assert (quick > exact - 2e-4).all() and (quick < 0.998 * exact).all()
