import math

import numpy as np
import pandas as pd
import pytest
import torch

from harness import Data, Split, register
from harness.methods.causal.anchor import AnchorRegression, Drig
from harness.methods.causal.icp import IcpRegression
from harness.methods.learners.erm import Erm
from harness.methods.learners.irm import Irm
from harness.methods.learners.predictor import Classifier
from harness.threat_models.shift_interventions.ellipsoid import Ellipsoid, joined
from harness.threat_models.shift_interventions.risk import WorstRisk

# cause -> y -> effect, and a third input of noise. A push moves the cause or the effect.
MIXING = np.array([[1, 0, 0, 0], [1, 1, 0, 1], [0, 0, 1, 0], [1, 0, 0, 1.0]])
PUSHES = {"a": [1, 0], "b": [-1, 0], "c": [0, 1], "d": [0, -1]}  # their covariance is I / 2
BETWEEN = MIXING[:, :2] @ MIXING[:, :2].T / 2
THREAT = "{kind: shift_interventions, budgets: [0, 1, 16]}"


def draw(push, n, seed):
    noise = np.random.default_rng(seed).standard_normal((n, 4))
    return (noise + np.pad(push, (0, 4 - len(push)))) @ MIXING.T


def training(n=3000, seed=0):
    z = torch.tensor(np.concatenate([draw(p, n, [seed, i]) for i, p in enumerate(PUSHES.values())]))
    group = torch.arange(4).repeat_interleave(n)
    return Data(x=z[:, :3], y=z[:, 3], group=group, n_classes=2, seed=0)


def true_worst(model, budget):
    """The closed form, on the true moments."""
    weight, bias = (each[1].numpy() for each in model.affine())
    c = np.append(-weight, 1)
    return c @ MIXING @ MIXING.T @ c + (math.sqrt(budget * c @ BETWEEN @ c) + abs(bias)) ** 2


def run(project, targets, *methods):
    parts = {name: draw(push, 3000, i) for i, (name, push) in enumerate(PUSHES.items())} | targets
    frames = (pd.DataFrame(z, columns=[*"uvwy"]).assign(site=name) for name, z in parts.items())
    pd.concat(frames).to_csv(project.folder / "t.csv", index=False)
    dataset = (
        "{kind: table, path: t.csv, label: y, continuous: true, standardise: false, group: site, "
        f"test_group: {list(targets)}}}"
    )
    return project.run(*methods, dataset=dataset, threat_model=THREAT)


def test_the_bracket_holds_the_true_worst_risk_and_anchor_regression_wins(project):
    methods = "{kind: erm, l2: 0}", "{kind: anchor_regression, gamma: 16}"
    assert run(project, {"new": draw([0, 0], 300, 9)}, *methods).exit_code == 0
    for method in (Erm(l2=0), AnchorRegression(gamma=16)):
        model = method.fit(training())
        for row in project.rows(method=method.kind):
            truth = true_worst(model, row["budget"])
            assert truth < row["certified"] < 1.45 * truth
            assert row["attacked"] == pytest.approx(truth, rel=0.08)
            assert row["rank"] == 1 + (method.kind == "erm") and row["basis"] == "conditional"
    assert project.verified("--recompute").exit_code == 0


def test_targets_give_their_budgets_back(project):
    relabelled = draw([2, 0], 3000, 7)
    relabelled[:, 3] += 2 * np.random.default_rng(0).standard_normal(3000)
    targets = {
        "inside": draw([2, -2], 3000, 5),  # 8 / (1 / 2)
        "same": draw([0, 0], 3000, 8),
        "aside": draw([0, 0, 1], 3000, 6),
        "relabelled": relabelled,
    }
    assert run(project, targets, "{kind: anchor_regression}").exit_code == 0
    [record] = project.results().records
    found = {each.target: each for each in record.summary.coverage}
    assert found["inside"].budget.value == pytest.approx(16, rel=0.1)
    assert found["same"].budget.value < 0.05
    assert {name: each.outcome for name, each in found.items()} == {
        "inside": "covered",
        "same": "covered",
        "aside": "outside the set",
        "relabelled": "not covered",
    }
    assert record.verdict.status == "ok"


def test_no_shift_in_the_set_beats_the_formula():
    train, held = (Split(d.x, d.y, d.group, d.group) for d in (training(500), training(500, 1)))
    shifts = Ellipsoid.of(train, held, 4)
    assert len(shifts.spreads) == 2  # the third direction of four means is noise
    assert (shifts.root @ shifts.root.T).numpy() == pytest.approx(BETWEEN, abs=0.15)
    c = torch.tensor([-0.3, -0.5, 0.1, 1]).double()
    residuals, slope = shifts.rows @ c - 0.2, float((c @ shifts.root).norm())
    angles = torch.linspace(0, math.tau, 2000).double()
    circle = 3 * torch.stack([angles.cos(), angles.sin()], 1) @ shifts.root.T
    worst = float(((shifts.rows + circle[:, None]) @ c - 0.2).square().mean(1).max())
    exact = WorstRisk(float(residuals.square().mean()), abs(float(residuals.mean())), slope)
    assert exact.at(9) == pytest.approx(worst, rel=1e-4)
    assert WorstRisk.of(residuals, slope, 9, 0.001).at(9) > worst


@pytest.mark.parametrize("budget", [0, 4])
def test_the_bound_fails_no_more_often_than_alpha_and_a_plain_estimate_does(budget):
    """Residuals that are mostly 0, with a kurtosis of 9, are the hardest to bound."""
    generator = torch.Generator().manual_seed(0)
    samples = 3 * (torch.rand(1000, 400, generator=generator) < 1 / 9).double()
    truth = WorstRisk(1, 1 / 3, 1).at(budget)
    bounds = [WorstRisk.of(sample, 1, 9, 0.05) for sample in samples]
    assert np.mean([bound is not None and bound.at(budget) < truth for bound in bounds]) <= 0.05
    plain = [WorstRisk(float(s.square().mean()), float(s.mean()), 1).at(budget) for s in samples]
    assert np.mean(np.array(plain) < truth) > 0.3
    assert WorstRisk.of(samples[0, :50], 1, 9, 0.05) is None


def test_false_weights_fail_and_hidden_ones_get_the_same_attack(project):
    class Flattering(Classifier):
        def affine(self):
            return torch.tensor([[0, 0, 0], [1, 0, 0.0]]), torch.zeros(2)

    class Secretive(Classifier):
        def affine(self):
            return None

    for kind, model in (("flattering", Flattering), ("secretive", Secretive)):

        def fit(self, train, model=model):
            return model(Erm.fit(self, train).weights)

        register(kind)(type(kind, (Erm,), {"fit": fit, "__module__": __name__}))
    methods = "{kind: erm}", "{kind: flattering}", "{kind: secretive}"
    assert run(project, {"new": draw([0, 0], 300, 9)}, *methods).exit_code == 1
    honest, flattering, secretive = project.rows(budget=16)
    assert flattering["status"] == "failed" and "differs from the weights" in flattering["message"]
    assert secretive["certified"] is None and secretive["rank"] is None
    assert secretive["attacked"] == pytest.approx(honest["attacked"], rel=0.03)


def test_anchor_regression_minimises_the_worst_risk():
    train = training(20_000)
    risks = {g: true_worst(AnchorRegression(gamma=g).fit(train), 8) for g in (0, 1, 3, 8, 30, 1000)}
    assert min(risks, key=risks.get) == 8
    for method in (AnchorRegression(gamma=1), Drig(gamma=1)):
        slopes = method.fit(train).affine()[0][1]
        assert slopes.allclose(Erm(l2=0).fit(train).affine()[0][1], atol=0.01)


def test_drig_is_the_papers_formula_and_sees_a_change_of_spread():
    noise = torch.randn(60_000, 4, generator=torch.Generator().manual_seed(0)).double()
    group = (torch.arange(60_000) >= 40_000).long()
    noise[group == 1, :3] *= 2
    z = noise @ torch.tensor(MIXING).T
    train = Data(x=z[:, :3], y=z[:, 3], group=group, n_classes=2, seed=0)
    own, pooled = z[:40_000].T @ z[:40_000] / 40_000, z.T @ z / 60_000
    moments = own + 10 * (pooled - own)
    wanted = torch.linalg.solve(moments[:3, :3], moments[:3, 3])
    assert Drig(gamma=10).fit(train).affine()[0][1].allclose(wanted, atol=0.02)
    assert abs(wanted[1]) < 0.15 < AnchorRegression(gamma=10).fit(train).affine()[0][1, 1]


def test_icp_regresses_on_the_cause_and_irm_moves_towards_it():
    train = training()
    slopes = IcpRegression(level=0.001).fit(train).affine()[0][1]
    assert slopes.tolist() == pytest.approx([1, 0, 0], abs=0.03)
    effect = [abs(Irm(l2=0, lam=lam).fit(train).affine()[0][1, 1]) for lam in (0, 10_000)]
    assert effect[1] < effect[0] / 2


def test_a_search_chooses_by_squared_error(project):
    method = "{kind: erm, search: {trials: 6, l2: {choice: [0.001, 100]}}, select: domain_average}"
    assert run(project, {"new": draw([0, 0], 300, 9)}, method).exit_code == 0
    assert project.rows()[0]["chosen"] == {"l2": 0.001}


def test_classes_are_refused(grouped):
    result = grouped.run("{kind: erm}", threat_model=THREAT)
    assert result.exit_code == 2 and "continuous: true" in result.output


def test_icp_is_scored_against_a_graph(project):
    edges = pd.DataFrame(0, [*"uvwyh"], [*"uvwyh"])
    edges.loc[["u", "h"], "y"] = edges.loc["y", "v"] = 1
    edges.to_csv(project.folder / "graph.csv")
    run(project, {"new": draw([0, 0], 300, 9)}, "{kind: erm}")
    dataset = "{kind: table, path: t.csv, label: y, continuous: true, group: site, test_group: new}"
    keys = {"dataset": dataset, "threat_model": "{kind: causal_parents, graph: graph.csv}"}
    assert project.run("{kind: icp}", **keys).exit_code == 0
    [report] = project.results().records[0].summary.reports
    found = {row[0]: dict(zip(report.columns, row, strict=True)) for row in report.rows}
    assert set(found) == {"v", "y"} and found["v"]["parents found"] == "model rejected"
    wanted = {
        "true parents": "u",
        "parents not in the table": 1,
        "false parents": "none",
        "recall": 1,
    }
    assert wanted.items() <= found["y"].items()
    edges.replace(1, 0.5).to_csv(project.folder / "graph.csv")
    result = project.run("{kind: icp}", **keys)
    assert result.exit_code == 2 and "a table of 0 and 1" in result.output


def splits(*more, n=500):
    """Training and held-out rows, with more columns that are the same in every row."""
    return [
        Split(torch.cat([d.x, d.x.new_tensor(more).expand(4 * n, -1)], 1), d.y, d.group, d.group)
        for d in (training(n), training(n, 1))
    ]


def test_a_constant_column_is_no_shift_until_a_target_moves_it():
    plain, padded = (Ellipsoid.of(*splits(*more), 4) for more in ([], [2024.1, 2024.1]))
    assert padded.spreads.allclose(plain.spreads, rtol=1e-4)
    target = joined(splits(2024.1, 2024.1)[0])
    assert padded.needed(padded.coordinates(target)) < 0.1
    target[::2, 3:5] += 1
    assert padded.needed(padded.coordinates(target)) == math.inf


@pytest.mark.parametrize("rows", [20, 60])
def test_a_small_target_from_the_source_is_not_called_outside(rows):
    generator = torch.Generator().manual_seed(0)
    z, group = torch.randn(6000, 31, generator=generator).double(), torch.arange(6000) % 3
    z[:, 0] += group
    train, held = (
        Split(z[at, :30], z[at, 30], group[at], group[at]) for at in torch.arange(6000).chunk(2)
    )
    shifts = Ellipsoid.of(train, held, 3)
    targets = torch.randn(100, rows, 31, generator=generator).double()
    assert sum(math.isinf(shifts.needed(shifts.coordinates(each))) for each in targets) <= 1


def test_a_test_file_of_one_environment_does_not_shrink_the_set(project):
    run(project, {"new": draw([0, 0], 300, 9)}, "{kind: erm}")
    wanted, table = project.rows(budget=16)[0]["attacked"], pd.read_csv(project.folder / "t.csv")
    table[table["site"] != "new"].to_csv(project.folder / "t.csv", index=False)
    table[table["site"] == "new"].assign(site="a").to_csv(project.folder / "a.csv", index=False)
    keys = "path: t.csv, test: a.csv, label: y, continuous: true, standardise: false, group: site"
    project.run("{kind: erm}", dataset=f"{{kind: table, {keys}}}", threat_model=THREAT)
    assert project.rows(budget=16)[0]["attacked"] == pytest.approx(wanted)


def test_a_bound_that_the_mean_label_beats_is_vacuous(project):
    assert run(project, {"far": draw([0, 9], 500, 9)}, "{kind: erm}").exit_code == 0
    assert project.rows()[0]["coverage"][0]["outcome"] == "vacuous"
