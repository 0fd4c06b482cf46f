"""The synthetic latent model: the closed form against search, and through a suite."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from harness.threat_models.latent_shift.adjustment import _class_losses
from harness.threat_models.latent_shift.generator import Domain, LatentDomains
from harness.threat_models.latent_shift.supremum import ErrorSet

MODEL = LatentDomains(seed=0).model()
TRUTH = MODEL.coefficients
SUITE = {
    "dataset": "{kind: latent_domains, n: 20000, n_test: 4000}",
    "threat_model": "{kind: latent_shift, set: {kind: adjustment}, budgets: [0, 0.1, 0.5, 1]}",
}


def risk(beta, bias, domain):
    """From the domain's own matrix and mean, without the adjustment error."""
    v = domain.mixing.T @ MODEL.whitener @ beta - TRUTH
    return float(v @ v + (v @ domain.mean + bias) ** 2)


def random_member(shifts, generator):
    def block(rows, columns, norm):
        u, _, vh = torch.linalg.svd(torch.randn(rows, columns, generator=generator).double(), False)
        return norm * u @ vh

    still, moving = MODEL.subspaces
    error = still @ block(4, 4, shifts.kappa) + moving @ block(2, 4, shifts.new_variation)
    error = error @ still.T + block(6, 2, shifts.spill) @ moving.T
    mixing = MODEL.whitener.inverse() @ (torch.eye(6) + error).T
    return Domain(mixing, block(6, 1, shifts.rho)[:, 0])


@pytest.mark.parametrize(
    ("kappa", "b", "dare", "truth", "t", "least"),
    [
        (0.3, 0, 2.72, 13.52, 1, 2.72),
        (0.3, 0.1, 3.60, 13.860, 1, 3.60),
        (0.3, 0.5, 8.72, 20.050, 0.6081, 7.8108),
        (0.75**0.5, 0.5, 14, 32, 0, 10),
    ],
)
def test_known_suprema(kappa, b, dare, truth, t, least):
    shifts = ErrorSet(MODEL, kappa, b, 2, 1)
    found = [shifts.supremum(beta) for beta in (shifts.dare, TRUTH, 0 * TRUTH, shifts.minimax())]
    assert found == pytest.approx([dare, truth, 10, least], abs=5e-4)
    assert float(shifts.minimax()[0]) == pytest.approx(2 * t, abs=1e-4)
    searched = minimize(lambda x: shifts.supremum(torch.tensor(x)), np.ones(6), method="Powell")
    assert searched.fun >= least - 1e-3


def test_the_published_formula_is_shown_only_where_it_bounds():
    for b, value in [(0, 10), (0.5, 14), (1, 18)]:
        shifts = ErrorSet(MODEL, math.sqrt(1 - b**2), b, 2, 1)
        assert shifts.published() == pytest.approx(value) == shifts.supremum(shifts.dare)
    beyond = ErrorSet(MODEL, 1, 0.5, 2, 1)
    assert beyond.supremum(beyond.dare) == pytest.approx(16) and beyond.published() is None


def test_the_witness_attains_the_supremum_and_no_member_passes_it():
    generator = torch.Generator().manual_seed(0)
    for case in range(60):
        shifts = ErrorSet(MODEL, *(2 * torch.rand(4, generator=generator)).tolist())
        beta = torch.randn(6, generator=generator).double()
        beta = [beta, shifts.dare, TRUTH, 0 * beta][min(case, 4) % 4]
        bias = float(torch.randn((), generator=generator)) * (case % 2)
        supremum, witness = shifts.supremum(beta, bias), shifts.witness(beta, bias)
        assert witness in shifts and risk(beta, bias, witness) == pytest.approx(supremum, rel=1e-9)
        assert Domain(witness.mixing, 1.001 * witness.mean) not in shifts
        for member in (random_member(shifts, generator) for _ in range(20)):
            assert member in shifts and risk(beta, bias, member) <= supremum * (1 + 1e-9)


@pytest.mark.parametrize("larger", range(3))
def test_each_block_of_the_set_is_checked(larger):
    sizes = [0.3, 0.5, 2, 1]
    wider = ErrorSet(MODEL, *(size * (1.001 if i == larger else 1) for i, size in enumerate(sizes)))
    assert wider.witness(TRUTH) not in ErrorSet(MODEL, *sizes)


def test_a_suite(project):
    methods = ["{kind: dare, shrinkage: 0, l2: 0}", "{kind: erm}", "{kind: dare_jit, shrinkage: 0}"]
    assert project.run(*methods, **SUITE).exit_code == 0
    dare = project.rows(method="dare")
    assert [row["certified"] for row in dare[:3]] == pytest.approx([2.72, 3.6, 8.72], rel=0.08)
    assert all(row["tightness"] > 0.98 and not row["higher_is_better"] for row in dare)
    assert project.rows(method="erm", budget=0)[0]["certified"] > 2 * dare[0]["certified"]
    assert all(r["certified"] is None and r["attacked"] for r in project.rows(method="dare_jit"))
    attacked = [row["attacked"] for row in project.rows(method="dare_jit")]
    assert attacked == sorted(attacked)
    [limits] = project.results().board.reports
    assert [row[1] for row in limits.rows] == pytest.approx([10, 10.8, 14, None])
    assert "published F" in project.page()


def test_a_classifier_stays_under_its_loose_bounds(project):
    dataset = "{kind: latent_domains, task: classification, n: 2000}"
    result = project.run(
        "{kind: dare}", "{kind: erm, hidden: [8], steps: 50}", **SUITE | {"dataset": dataset}
    )
    linear, network = project.results().records
    assert result.exit_code == 0 and network.summary.points[0].certified is None
    for _, logistic_bound, logistic, error_bound, error in linear.summary.reports[1].rows:
        assert 0 < logistic < logistic_bound and 0 < error < error_bound


def test_the_classifier_bounds_are_approached():
    """Near a score of 0, and for a sign that is only just wrong."""
    truth = torch.tensor([1e-3], dtype=torch.float64)
    for score in (-truth, -1e-9 * truth):
        logistic_bound, logistic, error_bound, error = _class_losses(
            float((score - truth) ** 2), score, truth
        )
        assert logistic <= logistic_bound <= 1.0001 * logistic and error <= error_bound
    assert error_bound <= 1.0001 * error


def test_a_bound_that_is_too_small_is_refuted(project, monkeypatch):
    honest = ErrorSet.supremum
    monkeypatch.setattr(ErrorSet, "supremum", lambda *given: 0.95 * honest(*given))
    assert project.run("{kind: erm}", **SUITE).exit_code == 1
    assert project.rows()[0]["status"] == "refuted"


def test_scores_must_be_those_of_the_declared_weights(project):
    plugin = project.plugin("""
        @register("louder")
        class Louder(Erm):
            def fit(self, train):
                model = super().fit(train)
                weight, bias = model.affine()
                model.affine = lambda: (weight / 2, bias / 2)
                return model
        """)
    assert project.run("{kind: louder}", plugins=plugin, **SUITE).exit_code == 1
    assert "scores() differs" in project.rows()[0]["message"]


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        ("{kind: coral}", {}, "not a regression"),
        ("{kind: erm}", {"threat_model": "{kind: subpopulation_hull}"}, "is a regression"),
        ("{kind: erm}", {"dataset": "{kind: digits}"}, "needs latent_domains"),
        ("{kind: erm}", {"dataset": "{kind: latent_domains, means: [[1, 2]]}"}, "needs 6 numbers"),
    ],
)
def test_bad_input(project, method, keys, message):
    result = project.run(method, **SUITE | keys)
    assert result.exit_code == 2 and message in result.stderr
