"""Interventions, run from suites."""

import numpy as np
import pytest
import torch
from scipy.special import ndtr, ndtri
from scipy.stats import beta

from harness.results.standings import standings
from harness.threat_models.interventions.adversary import Intervener
from harness.threat_models.interventions.ball import EnvironmentBall
from harness.threat_models.interventions.complexity import complexity
from harness.threat_models.interventions.exact import LinearRule
from harness.threat_models.interventions.generator import LatentGaussian
from support import harness

WRAPPER = """
    class Wrapped(Model):
        def __init__(self, inner): self.inner = inner
        def predict(self, x): return self.inner.predict(x)
        {more}
    @register("wrapped")
    class Wrapper(Method):
        takes_population = True
        def fit(self, train): return Wrapped(Erm().fit(train))
"""


def test_the_reference_world(latent):
    methods = [
        "{kind: erm, l2: 0}",
        "{kind: irm, l2: 0}",
        "{kind: ifm, invariant: 3}",
        "{kind: decoy}",
    ]
    threat = "{kind: interventions, relative: true, budgets: [1], draws: 10000}"
    dataset = "{kind: latent_gaussian, mode: population}"
    assert latent.run(*methods, dataset=dataset, threat_model=threat).exit_code == 0
    ifm, irm, erm, decoy = latent.figures()
    assert ifm["Certified worst case"] == pytest.approx(ndtr(1.5), abs=1e-9) and ifm["Leak"] < 1e-10
    assert erm["Certified worst case"] < irm["Certified worst case"] < 0.25
    assert erm["Clean accuracy"] > ifm["Clean accuracy"] + 0.02
    assert (
        decoy["IRM penalty"] < 1e-4
        and decoy["Under its witness"] < 0.25 < 0.92 < decoy["Clean accuracy"]
    )
    for row in latent.rows(basis="deterministic"):
        assert row["certified"] == pytest.approx(row["attacked"], abs=0.015)
        assert np.linalg.norm(row["witness"]["mean"]) <= 320**0.5 + 1e-9
        assert row["witness"]["scale"] == pytest.approx(33**0.5)


def test_references_are_flagged_and_never_ranked(latent):
    latent.run("{kind: optimal_invariant}", "{kind: feasible_irm}", "{kind: erm}")
    ranks = {row.first.method: row.rank for row in standings(latent.results())}
    assert ranks == {"erm": 1, "optimal_invariant": None, "feasible_irm": None}
    assert latent.page().count('never ranked.">reference: knows the generator') == 2


def test_learners_get_neither_the_generator_nor_examples_of_a_population(latent):
    plugins = latent.plugin("""
        @register("curious")
        class Curious(Erm):
            def fit(self, train):
                assert train.generator is None and train.group is None and not len(train.x)
                return super().fit(train)
    """)
    assert latent.run("{kind: curious}", plugins=plugins).exit_code == 0


@pytest.mark.parametrize("more", ["", "def scores(self, x): return self.inner.scores(x)"])
def test_without_weights_the_bracket_encloses_the_exact_answer(latent, more):
    plugins = latent.plugin(WRAPPER.format(more=more))
    assert latent.run("{kind: erm}", "{kind: wrapped}", plugins=plugins).exit_code == 0
    for exact, row in zip(latent.rows(method="erm"), latent.rows(method="wrapped"), strict=True):
        assert row["basis"] == "probabilistic" and 0 < row["certified"] < exact["certified"]
        assert row["attacked"] == pytest.approx(exact["certified"], abs=0.035)


def test_the_probabilistic_bound_follows_from_its_count(latent, monkeypatch):
    monkeypatch.setattr(Intervener, "hits", lambda self, ball, shift, draws: 4500)
    latent.run("{kind: decoy}", alpha=0.01)
    centre = ndtri(beta.ppf(0.01, 4500, 501))
    known = [ndtr(centre - radius / 3) for radius in (0, 3, 9)]  # the deviation is sqrt(1 + d_e)
    assert [row["certified"] for row in latent.rows()] == pytest.approx(known, abs=1e-12)


def test_a_range_of_deviations_certifies_only_linear_predictors(latent):
    result = latent.run("{kind: erm}", "{kind: decoy}", threat="budgets: [3], deviation: [1, 5]")
    erm, decoy = latent.rows()
    assert erm["witness"]["scale"] == 5 and erm["certified"] == pytest.approx(
        erm["attacked"], abs=0.03
    )
    assert decoy["certified"] is None and "only a linear predictor" in result.stdout


def test_under_non_linear_mixing_a_linear_predictor_has_no_exact_bound(latent):
    assert latent.run(world="layers: 2, n: 200").exit_code == 0
    assert all(
        r["basis"] == "probabilistic" and r["certified"] < r["attacked"] for r in latent.rows()
    )


@pytest.mark.parametrize(
    ("weights", "complaint"),
    [
        ("0 * weight", "differs from the weights"),
        ("-weight", "differs from the weights"),
        ("weight[:1]", "must give tensors of shapes"),
        ("weight / 0", "NaN or infinite"),
    ],
)
def test_false_weights_fail(latent, weights, complaint):
    more = f"def affine(self): weight, bias = self.inner.affine(); return {weights}, bias"
    plugins = latent.plugin(WRAPPER.format(more=more))
    assert latent.run("{kind: wrapped}", plugins=plugins, threat="budgets: [30]").exit_code == 1
    assert complaint in latent.rows(status="failed")[0]["message"]


def test_a_generous_exact_bound_is_refuted(latent, monkeypatch):
    worst = LinearRule.worst
    monkeypatch.setattr(LinearRule, "worst", lambda *a: (worst(*a)[0] + 0.05, worst(*a)[1]))
    assert latent.run().exit_code == 1 and latent.rows()[0]["status"] == "refuted"


def test_a_generous_probabilistic_bound_is_refuted(latent, monkeypatch):
    monkeypatch.setattr(EnvironmentBall, "accuracy_anywhere", lambda self, at_centre: at_centre)
    assert latent.run("{kind: decoy}").exit_code == 1 and latent.rows()[0]["status"] == "refuted"


def test_listed_environments(grouped):
    threat = "{kind: interventions, environments: {0: 0, 3: 0, 1: 2, 2: 9}, budgets: [0, 2]}"
    assert grouped.run(threat_model=threat).exit_code == 0
    wrong = np.array([row["label"] != row["prediction"] for row in grouped.rows("--examples")])
    errors = wrong.reshape(4, 150).sum(1)
    for row, worst in zip(grouped.rows(), (max(errors[[0, 3]]), errors[1]), strict=True):
        assert row["attacked"] == pytest.approx(1 - worst / 150)
        assert row["certified"] == pytest.approx(1 - beta.isf(0.001 / 3, worst + 1, 150 - worst))
    assert row["witness"] == {"environment": "1"}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("budgets: [1]", "Its groups are: 0, 1, 2, 3"),
        ("budgets: [1], environments: {9: 0}", "no group '9'"),
        ("budgets: [1], environments: {0: 2}", "Start at 2"),
        ("budgets: [1], environments: {0: 0}, around: 0", "describes a ball"),
    ],
)
def test_bad_lists(grouped, keys, complaint):
    result = grouped.run(threat_model=f"{{kind: interventions, {keys}}}")
    assert result.exit_code == 2 and complaint in result.stderr


@pytest.mark.parametrize(
    ("method", "keys", "complaint"),
    [
        ("{kind: erm, hidden: [4]}", {}, "only a linear head"),
        ("{kind: exact_ridge}", {}, "needs examples"),
        ("{kind: icp}", {}, "cannot run under interventions"),
        ("{kind: erm, search: {l2: {uniform: [0, 1]}}}", {}, "no examples to validate on"),
        ("{kind: erm}", {"world": "mode: population, layers: 2"}, "exact only with layers: 1"),
        ("{kind: erm}", {"world": "n: 100000000"}, "over 2 GiB"),
        ("{kind: erm}", {"threat": "budgets: [1], around: 5"}, "0 to 4"),
        ("{kind: erm}", {"world": "n: 9", "features": "[{kind: normalize}]"}, "raw inputs"),
    ],
)
def test_what_cannot_run_is_refused(latent, method, keys, complaint):
    result = latent.run(method, **keys)
    assert result.exit_code == 2 and complaint in result.stderr and not latent.out.exists()


def test_complexity_needs_every_larger_number_to_succeed():
    assert complexity({2: 20, 3: 17, 4: 18, 5: 20}, 20) == 4
    assert complexity({2: 20, 3: 17}, 20) is None


def test_environment_complexity_is_measured_and_censored(project):
    changes = ["seeds=[0, 1]", "dataset.grid={d_e: [4, 16], environments: [2, 5, 17]}"]
    flags = [word for change in changes for word in ("--set", change)]
    result = harness("run", "environment_complexity", "--out", project.out, *flags)
    assert result.exit_code == 0 and "fewer than the 20" in result.stdout
    [report] = project.results().board.reports
    ifm, by_mean, by_covariance, irm, _ = (row[1:] for row in report.rows)
    assert (ifm, by_mean, by_covariance, irm[1]) == ([5, 5], [5, 17], [2, 2], "> 17")
    assert 16 in report.chart.series[3].censored and not report.chart.series[0].censored
    assert 'class="censored"' in project.page("environment-complexity")


def test_weights_that_hold_only_for_inputs_of_ordinary_size_fail(latent):
    more = """def affine(self): return self.inner.affine()
        def predict(self, x): return self.inner.predict(x).masked_fill(x.norm(dim=1) > LIMIT, -1)"""
    stretch = torch.linalg.matrix_norm(LatentGaussian().world().layers[0][:, 3:], 2)
    plugins = latent.plugin(WRAPPER.format(more=more.replace("LIMIT", str(950 * float(stretch)))))
    keys = {"dataset": "{kind: latent_gaussian, mode: population}", "threat": "budgets: [1000]"}
    assert latent.run("{kind: wrapped}", plugins=plugins, **keys).exit_code == 1
    assert "differs from the weights" in latent.rows()[0]["message"]
