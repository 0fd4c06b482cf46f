import numpy as np
import pytest
from scipy import stats

from harness.leaderboard.standings import standings
from harness.methods import Icp
from harness.methods.causal.icp import invariance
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
    "threat_model": "{kind: causal_parents, targets: [y], simulations: 40}",
    "alpha": 0.05,
}


def answers(runs, **changes):
    splits = map(LinearSem(**SEM | changes).draw, range(runs))
    return [Icp().parents(split.x, split.group, Y, 0.05).found for split in splits]


def test_it_finds_the_parents():
    found = answers(300)
    assert found.count({0, 1}) >= 285 and found.count({0, 1}) + found.count(None) == 300


def test_identical_environments_show_nothing():
    assert answers(50, shifts=[{}] * 3).count(frozenset()) >= 47


def test_an_intervention_on_the_target_rejects_the_model():
    shifts = [SEM["shifts"][0], SEM["shifts"][1] | {"y": 2}, SEM["shifts"][2]]
    assert answers(50, shifts=shifts) == [None] * 50


def test_p_values_against_scipy():
    split = LinearSem(**SEM | {"n": 20}).draw()
    x, group = split.x.numpy(), split.group.numpy()
    found = invariance(x, group, Y)
    assert len(found) == 16
    for subset, p_value in found.items():
        design = np.c_[x[:, subset], np.ones(len(x))]
        residual = x[:, Y] - design @ np.linalg.lstsq(design, x[:, Y])[0]
        tests = []
        for own, rest in ((residual[group == g], residual[group != g]) for g in range(3)):
            below = stats.f.cdf(own.var(ddof=1) / rest.var(ddof=1), 19, 39)
            tests += [stats.ttest_ind(own, rest, equal_var=False).pvalue, 2 * min(below, 1 - below)]
        assert p_value == pytest.approx(min(6 * min(tests), 1), rel=1e-6)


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
            def parents(self, x, group, target, alpha): return Parents(frozenset({0, 1, 2}))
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
    sachs, simulation = (row["reports"][0]["rows"] for row in project.rows())
    assert [row[1] for row in sachs] == ["model rejected"] * 11 and simulation[Y][1] == "x0, x1"
