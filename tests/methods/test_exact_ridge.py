from fractions import Fraction

import pytest
import torch

from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.ridge.selection import safe_flips
from support import THREAT, Enumeration, blobs, fitted, tiny_problem

SIZES = [(2, 7), (3, 5), (4, 4)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n_classes", "n"), SIZES)
def test_radius_equals_enumeration(n_classes, n, seed):
    every = Enumeration(ExactRidge(l2=[1, 3][seed % 2]), *tiny_problem(seed, n), n_classes)
    claims = every.claims()
    assert torch.equal(torch.stack([claim.prediction for claim in claims]), every.predictions)
    assert torch.equal(torch.stack([claim.radius for claim in claims]), every.true_radii())


@pytest.mark.parametrize("seed", range(4))
def test_ties_fall_as_in_rational_arithmetic(seed):
    x, test = tiny_problem(seed, 5)
    every = Enumeration(ExactRidge(l2=1), x, test, 3)
    (a, b), (_, d) = (x.T @ x + torch.eye(2)).long().tolist()
    adjugate = torch.tensor([[d, -b], [-b, a]])
    ties = 0
    for point, predictions in zip(test.long(), every.predictions.T, strict=True):
        weights = [Fraction(int(w), a * d - b * b) for w in x.long() @ adjugate @ point]
        for y, prediction in zip(every.labellings.tolist(), predictions.tolist(), strict=True):
            scores = [sum(w for w, k in zip(weights, y, strict=True) if k == c) for c in range(3)]
            assert prediction == scores.index(max(scores))
            ties += any(point) and scores.count(max(scores)) > 1
    assert ties


@pytest.mark.parametrize("seed", range(30))
def test_partial_selection_equals_full_sorts(seed):
    generator = torch.Generator().manual_seed(seed)
    n, n_classes, rows = 700, 2 + seed % 5, 20
    weights = torch.randn(rows, n, generator=generator).double() ** (1 + 2 * (seed % 2))
    weights = (weights + seed % 3 - 1).round(decimals=[0, 8][seed % 4 > 0])
    y = torch.randint(n_classes, (n,), generator=generator)
    winner = torch.randint(n_classes, (rows, 1), generator=generator)
    margins = 10 ** (3.3 * torch.rand(rows, 1, generator=generator).double())
    margins = margins * (1 + 0.2 * torch.rand(rows, n_classes, generator=generator))
    margins = margins.scatter(1, winner, torch.inf)
    expected = torch.full((rows, n_classes), n + 1)
    for rival in range(n_classes):
        gains = weights.abs() + weights * ((y == winner).double() - (y == rival).double())
        sums = gains.sort(descending=True).values.cumsum(1)
        expected[:, rival] = (sums < margins[:, [rival]]).sum(1)
    found = safe_flips(weights, y, winner, margins)
    assert torch.equal(found.amin(1), expected.amin(1))
    assert torch.equal(expected.gather(1, found.argmin(1, keepdim=True))[:, 0], expected.amin(1))


def test_attack_needs_exactly_one_flip_more_than_the_radius():
    (x, y), (test, _) = blobs(300, 4), blobs(15, 4, seed=1)
    method = ExactRidge(l2=10)
    model = fitted(method, x, y, 4)
    claim = model.certify(test, THREAT)
    for point, prediction, radius in zip(test, claim.prediction, claim.radius, strict=True):
        [flips] = model.attack(point, THREAT)
        assert flips.enough == radius + 1
        inside, outside = (
            fitted(method, x, flips.first(count).applied_to(y), 4).predict(point[None])
            for count in (radius, radius + 1)
        )
        assert inside == prediction != outside


def test_wide_inputs_give_the_primal_solution():
    x, y = blobs(6, d=20)
    x = x.double()
    expected = torch.linalg.solve(x.T @ x + 2 * torch.eye(20), x.T @ torch.eye(3).double()[y])
    assert torch.allclose(fitted(ExactRidge(l2=2), x, y, 3).coefficients, expected.T)


@pytest.mark.parametrize("size", [1e9, 1e200])
def test_inputs_beyond_float64_are_refused(size):
    with pytest.raises(ValueError, match="normalize them"):
        fitted(ExactRidge(), torch.full((4, 2), size, dtype=torch.float64), torch.arange(4), 4)


def test_a_rival_whose_best_flips_are_all_outside_the_first_look():
    # Against class 1, the first hundred gain 1 each and the second hundred 1.8.
    weights, y = torch.tensor([[-1.0] * 100 + [0.9] * 100]), torch.tensor([2] * 100 + [0] * 100)
    margins = torch.tensor([[torch.inf, 30.5, 50]])
    assert safe_flips(weights, y, torch.tensor([[0]]), margins).min() == 16
