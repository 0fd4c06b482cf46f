import numpy as np
import pytest
from scipy import stats

from harness.methods.causal.icp import Icp
from harness.methods.causal.invariance import by_coefficients, by_residuals, invariance
from harness.results.standings import standings
from harness.threat_models.causal_parents.linear_sem import LinearSem
from support import harness

SEM = {
    "parents": {"x0": {}, "x1": {"x0": 0.5}, "y": {"x0": 1, "x1": -0.7}, "x2": {"y": 1}, "x3": {}},
    "noise": {"x2": 0.5},
    "shifts": [{}, {"x0": 2, "x2": 1}, {"x1": 2, "x2": -1, "x3": 1}],
}
Y = 4
SUITE = {
    "dataset": str({"kind": "linear_sem"} | SEM),
    "threat_model": "{kind: causal_parents, targets: [Y], simulations: 40}",
    "alpha": 0.05,
}


both_tests = pytest.mark.parametrize("test", ["coefficients", "residuals"])


def answers(test, runs, **changes):
    splits = map(LinearSem(**SEM | changes).draw, range(runs))
    return [Icp(test=test).parents(split.x, split.group, Y, 0.05).found for split in splits]


@both_tests
def test_it_finds_the_parents(test):
    found = answers(test, 300)
    assert found.count({0, 1}) >= 285
    assert sum(not (named or set()) <= {0, 1} for named in found) <= 0.05 * len(found)


@both_tests
def test_identical_environments_show_nothing(test):
    assert answers(test, 50, shifts=[{}] * 3).count(frozenset()) >= 45


@both_tests
def test_an_intervention_on_the_target_rejects_the_model(test):
    shifts = [SEM["shifts"][0], SEM["shifts"][1] | {"y": 2}, SEM["shifts"][2]]
    assert answers(test, 50, shifts=shifts) == [None] * 50


def test_p_values_against_scipy():
    split = LinearSem(**SEM | {"n": 20}).draw()
    x, group = split.x.numpy(), split.group.numpy()
    found = invariance(x, group, Y, by_residuals)
    assert len(found) == 16
    for subset, p_value in found.items():
        design = np.c_[x[:, subset], np.ones(len(x))]
        residual = x[:, Y] - design @ np.linalg.lstsq(design, x[:, Y])[0]
        tests = []
        for own, rest in ((residual[group == g], residual[group != g]) for g in range(3)):
            below = stats.f.cdf(own.var(ddof=1) / rest.var(ddof=1), 19, 39)
            tests += [stats.ttest_ind(own, rest, equal_var=False).pvalue, 2 * min(below, 1 - below)]
        assert p_value == pytest.approx(min(6 * min(tests), 1), rel=1e-6)


def test_the_exact_test_against_separate_regressions():
    split = LinearSem(**SEM | {"n": 20}).draw()
    x, group = split.x.numpy(), split.group.numpy()
    for subset, p_value in invariance(x, group, Y, by_coefficients).items():
        design, k, tests = np.c_[x[:, subset], np.ones(len(x))], len(subset) + 1, []
        for g in range(3):
            parts = (group == g, group != g, group >= 0)
            own, rest, pooled = (np.linalg.lstsq(design[r], x[r, Y])[1][0] for r in parts)
            chow = (pooled - own - rest) / k / ((own + rest) / (60 - 2 * k))
            below = stats.f.cdf(own / (20 - k) / (rest / (40 - k)), 20 - k, 40 - k)
            tests += [stats.f.sf(chow, k, 60 - 2 * k), 2 * min(below, 1 - below)]
        assert p_value == pytest.approx(min(6 * min(tests), 1), rel=1e-6)


@pytest.mark.parametrize("sizes", [[2] * 10, [30, 6]])
def test_only_the_exact_test_keeps_its_level_in_small_environments(sizes):
    stream, group = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    rejected = np.zeros(2)
    for _ in range(300):
        parents = stream.normal(size=(len(group), 3)) * np.where(group == 1, 30, 1)[:, None]
        x = np.c_[parents, parents.sum(1) + stream.normal(size=len(group))]
        rejected += [
            invariance(x, group, 3, t)[0, 1, 2] <= 0.05 for t in (by_coefficients, by_residuals)
        ]
    assert 5 <= rejected[0] <= 22 < rejected[1]


def test_it_is_a_report_and_is_not_ranked(project):
    result = project.run("{kind: icp}", **SUITE)
    assert result.exit_code == 0 and "x0, x1" in result.stdout and "x0, x1" in project.page()
    assert standings(project.results())[0].rank is None and "Ranking" not in project.page()
    [row] = project.rows()
    assert row["budget"] is row["certified"] is None and row["reports"][0]["rows"][0][0] == "y"


def test_a_finder_that_names_a_child_is_refuted(project):
    plugins = project.plugin("""
        @register("eager")
        class Eager(ParentFinder):
            def parents(self, x, group, target, alpha): return Parents({0, 1, 2}, torch.tensor(0.3))
    """)
    assert project.run("{kind: eager}", plugins=plugins, **SUITE).exit_code == 1
    assert "no parent in 40 of 40" in project.rows(status="refuted")[0]["message"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"parents": {"a": {"b": 1}, "b": {"a": 1}}, "noise": {}, "shifts": [{}]}, "cycle"),
        ({"noise": {"x9": 1}}, "no variable 'x9'"),
        ({"shifts": [{}]}, "two or more environments"),
    ],
)
def test_bad_models(project, change, complaint):
    dataset = str({"kind": "linear_sem"} | SEM | change)
    result = project.run("{kind: icp}", **SUITE | {"dataset": dataset})
    assert result.exit_code == 2 and complaint in result.stderr


def test_sachs_is_rejected_beside_a_simulation_that_succeeds(project, real_data):
    real_data("sachs")
    result = harness(
        "run", "sachs_icp", "--out", project.out, "--set", "threat_model.simulations=5"
    )
    assert result.exit_code == 0 and "rejected for every target" in project.page("sachs-icp")
    sachs, simulation = (row["reports"][0]["rows"] for row in project.rows()[::2])
    assert [row[1] for row in sachs] == ["model rejected"] * 11 and simulation[Y][1] == "x0, x1"
