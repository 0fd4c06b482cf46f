import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from harness import Data
from harness.methods.strategic.hinge import Hinge, MinimaxHinge, StrategicHinge, objective
from harness.threat_models import Costs, StrategicCosts
from harness.threat_models.strategic_costs import threat as declaration
from harness.threat_models.strategic_costs.two_gaussians import TwoGaussians
from harness.threat_models.strategic_costs.worst_case import (
    cost_with_gain,
    errors,
    margin,
    worst_gain,
)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


COSTS = Costs(tensor([0.25, 4]), tensor([25, 6.25]), 1.0)
THREAT = "{kind: strategic_costs, costs: {0: [0.25, 25], 1: [4, 6.25]}, budgets: [0, 1]}"
FIXED = """
@register("fixed")
class Fixed(Method):
    def fit(self, train): return Rule()
class Rule(Model):
    weight, bias = torch.tensor([[0, 0], [0.1, 0.9]]).double(), torch.tensor([0, -0.5]).double()
    def predict(self, x): return (x @ self.weight.T + self.bias).argmax(1)
    def affine(self): return self.weight, self.bias
"""


def run(project, *methods, source=FIXED, **keys):
    keys = {"dataset": "{kind: two_gaussians}", "threat_model": THREAT} | keys
    return project.run(*methods or ["{kind: fixed}"], plugins=project.plugin(source), **keys)


def worst(costs, weight, scores, wanted):
    ends = (costs.gain(weight, cost) for cost in (costs.high, costs.low))
    return worst_gain(scores, wanted, *ends)


def test_the_error_is_not_monotone():
    scores, wanted = tensor([-1, -2, 1, -4]), torch.tensor([False, True, True, False])
    assert errors(scores, wanted, tensor([0.5, 1.5, 2.5])).tolist() == [0.25, 0.5, 0.25]
    gain, error = worst_gain(scores, wanted, tensor(0.5), tensor(2.5))
    assert 1 < gain <= 2 and error == 0.5


def test_a_score_of_zero_is_rejected():
    scores, one = tensor([-1, -1, -1]), tensor(1)
    assert worst_gain(scores, torch.tensor([False, False, True]), one, one)[1] == 1 / 3
    assert worst_gain(scores, torch.tensor([True, True, False]), one, one + 1)[1] == 2 / 3
    assert worst_gain(scores, torch.tensor([False, False, True]), one, one + 1)[1] == 2 / 3


@pytest.mark.parametrize("seed", range(5))
def test_the_worst_case_is_that_of_agents_who_try_every_move(seed):
    """On a grid of both costs, and of directions round each one's ellipse."""
    stream = torch.Generator().manual_seed(seed)
    x, weight = (torch.randn(*size, generator=stream).double() for size in ((12, 2), (2,)))
    wanted, scores = torch.rand(12, generator=stream) < 0.5, x @ weight - 1
    angles = torch.linspace(0, 2 * math.pi, 2000, dtype=torch.float64)
    circle = torch.stack([angles.cos(), angles.sin()], 1)

    def error(cost):
        accepted = scores + ((circle / cost.sqrt()) @ weight).max() > 0
        return float((accepted != wanted).double().mean())

    grid = [tensor([a, b]) for a in np.geomspace(0.25, 25, 200) for b in (4, 5, 6.25)]
    gain, found = worst(COSTS, weight, scores, wanted)
    cost = cost_with_gain(COSTS, weight, gain)
    assert max(map(error, grid)) == found == error(cost)
    move = COSTS.best_move(weight, cost)
    assert move @ weight == pytest.approx(float(gain), rel=1e-9)
    assert COSTS.allows(move, cost) and not COSTS.allows(move * 1.0001, cost)
    assert not COSTS.allows(0 * move, COSTS.high * 1.0001)


def test_the_margin_covers_the_population():
    """Scores are N(-1, 1) and N(0, 1), so the true error is known at every gain."""
    gains, stream = torch.linspace(0, 2, 400).double(), torch.Generator().manual_seed(0)
    truth = (norm.cdf(gains - 1) + norm.cdf(-gains)).max() / 2
    shortfalls = []
    for _ in range(300):
        wanted = torch.rand(200, generator=stream) < 0.5
        scores = torch.randn(200, generator=stream).double() - (~wanted).double()
        shortfalls.append(truth - worst_gain(scores, wanted, gains[0], gains[-1])[1])
    assert np.mean(np.array(shortfalls) > 0) > 0.2  # without it
    assert np.mean(np.array(shortfalls) > margin(200, 0.1)) <= 0.1
    assert margin(2000, 0.001) == pytest.approx(0.08718315, rel=1e-6)


def test_widths_nest():
    assert COSTS.narrow(0).low.tolist() == COSTS.narrow(0).high.tolist() == [2.5, 5]
    assert COSTS.narrow(0.5).low[0] == pytest.approx(2.5 / 10**0.5)
    assert COSTS.narrow(1).low.equal(COSTS.low) and COSTS.narrow(1).high.equal(COSTS.high)


def test_minimax_training_beats_a_guess():
    data = TwoGaussians(n_test=20_000).read()
    train = Data(x=data.train.x, y=data.train.y, n_classes=2, seed=0, disclosed=COSTS)

    def fitted(method, costs=COSTS):
        model = method.fit(train)
        weight, bias = (both[1] for both in model.affine())
        error = worst(costs, weight, data.test.x @ weight + bias, data.test.y == 1)[1]
        return error, [*weight.tolist(), float(bias), model.notes["objective"]]

    assert fitted(Hinge(steps=500))[0] == pytest.approx(0.28, abs=0.05)
    costly = StrategicHinge(steps=500, guess=1)
    assert fitted(costly)[0] == pytest.approx(0.31, abs=0.05)
    assert fitted(costly, Costs(COSTS.high, COSTS.high, 1))[0] == pytest.approx(0.03, abs=0.01)
    error, solution = fitted(MinimaxHinge(steps=500))
    assert error == pytest.approx(0.059, abs=0.008)
    assert solution == pytest.approx([0.11, 0.87, -0.48, 0.523], abs=0.05)


def test_the_inner_maximum_is_that_of_a_grid_and_may_be_at_either_end():
    data, stream = TwoGaussians(n=40).read(), torch.Generator().manual_seed(0)
    train = Data(x=data.train.x, y=data.train.y, n_classes=2, seed=0, disclosed=COSTS)
    places = set()
    for _ in range(40):
        weight, bias = torch.randn(3, generator=stream).double().split([2, 1])
        scores = train.x @ weight + 3 * bias
        gains = torch.stack([COSTS.gain(weight, COSTS.between(t / 10)) for t in range(11)])
        value, place = objective(scores, 2 * train.y - 1, gains, 0.1).max(0)
        assert MinimaxHinge(lam=0.1).loss(train, weight, scores) == pytest.approx(float(value))
        places.add(int(place))
    assert places == {0, 10}


def test_the_penalty_makes_the_objective_convex():
    data, stream = TwoGaussians(n=10).read(), torch.Generator().manual_seed(0)
    train = Data(x=data.train.x, y=data.train.y, n_classes=2, seed=0, disclosed=COSTS)
    pairs = torch.randn(300, 2, 3, generator=stream).double()

    def failures(method):
        def loss(theta):
            return method.loss(train, theta[:2], train.x @ theta[:2] + theta[2])

        return sum(loss((a + b) / 2) > (loss(a) + loss(b)) / 2 + 1e-12 for a, b in pairs)

    assert failures(StrategicHinge(guess=0, lam=0)) > 0
    assert failures(StrategicHinge(guess=0)) == 0


def test_a_run_is_exact_on_the_sample_and_near_the_closed_form(project):
    assert run(project, "{kind: fixed}", "{kind: erm, hidden: [2], steps: 2}").exit_code == 0
    [row] = project.rows(method="fixed", budget=1)
    assert row["certified_audited"] == row["attacked"] and row["tightness"] == 1
    assert row["certified"] == pytest.approx(row["attacked"] + margin(2000, 0.001))
    gains, spread = np.linspace(math.hypot(0.02, 0.36), math.hypot(0.2, 0.45)), 0.7 * 0.82**0.5
    truth = (norm.cdf((gains - 1.5) / spread) + norm.cdf((-0.5 - gains) / spread)).max() / 2
    assert row["attacked"] == pytest.approx(truth, abs=0.015) and row["certified"] > truth
    assert project.rows(method="erm", budget=1)[0]["certified"] is None
    assert "Error by the true cost" in project.row_pages()


def test_a_broken_certificate_is_refuted(project, monkeypatch):
    monkeypatch.setattr(declaration, "worst_gain", lambda *a: (worst_gain(*a)[0], 0.05))
    assert run(project).exit_code == 1
    assert project.rows()[0]["status"] == "refuted"


@pytest.mark.parametrize("common", [0, 1e9])
def test_declared_weights_must_be_the_ones_that_predict(project, common):
    source = FIXED.replace("self.weight, self.bias", f"self.weight * 1.2 + {common}, self.bias")
    assert "differs from the weights" in run(project, source=source).stdout


def test_a_tie_at_the_end_of_the_set_counts_on_the_worse_side(project):
    """At the least cost, every negative reaches a score of exactly 0, which this rule accepts."""
    y = np.arange(2000) % 2
    x = np.stack([2.0 * y - 1, 0 * y], 1)
    np.savez(project.folder / "ties.npz", x_train=x[:9], y_train=y[:9], x_test=x, y_test=y)
    source = FIXED.replace("[0.1, 0.9]", "[1, 0]").replace("-0.5", "0")
    source = source.replace("(x @ self.weight.T + self.bias).argmax(1)", "(x[:, 0] >= 0).long()")
    threat = "{kind: strategic_costs, costs: {0: [1, 4]}, budgets: [0, 1]}"
    run(project, source=source, dataset="{kind: arrays, path: ties.npz}", threat_model=threat)
    assert [row["certified_audited"] for row in project.rows()] == [0, 0.5]


def test_classes_with_names_need_the_accepted_one_said(project):
    lines = [f"{i % 2 + i / 100},{('denied', 'approved')[i % 2]}" for i in range(40)]
    (project.folder / "loans.csv").write_text("\n".join(["pay,loan", *lines]))
    table, threat = (
        "kind: table, path: loans.csv, label: loan",
        "kind: strategic_costs, others: [1, 4]",
    )

    def outcome(classes, accepted):
        keys = {"dataset": f"{{{table}{classes}}}", "threat_model": f"{{{threat}{accepted}}}"}
        return run(project, "{kind: hinge, steps: 5}", **keys)

    for accepted in ("", ", accepted: approved"):
        assert "classes: ['denied', 'approved']" in outcome("", accepted).stderr
    assert outcome(", classes: [denied, approved]", ", accepted: approved").exit_code == 0
    assert "Accepted means “approved”" in project.page()


def test_inputs_that_are_not_listed_stay(project):
    run(project, threat_model="{kind: strategic_costs, costs: {0: [1, 1]}, budgets: [1]}")
    [point] = project.results().records[0].summary.points
    assert point.witness == {"gain": pytest.approx(0.1), "cost": {"0": 1}}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"threat_model": "{kind: strategic_costs}"}, "say what can be gamed"),
        ({"threat_model": "{kind: strategic_costs, others: [4, 1]}"}, "Swap the two"),
        ({"threat_model": "{kind: strategic_costs, costs: {age: [1, 2]}}"}, "are: 0, 1"),
        ({"dataset": "{kind: blobs, n_classes: 3}"}, "Choose two"),
        ({"features": "[{kind: normalize}]"}, "Remove 'features'"),
        ({"threat_model": "{kind: latent_shift}"}, "needs the costs"),
    ],
)
def test_bad_input_names_its_cause(project, keys, cause):
    result = run(project, "{kind: minimax_hinge}", **keys)
    assert result.exit_code == 2 and cause in result.stderr


def test_adults_columns_are_found_by_name(real_data):
    from harness.data.adult import Adult

    real_data("adult")
    data = Adult().load()
    costs = StrategicCosts(costs={"Hours-per-week": (1, 2)}).disclosed(data)
    assert [data.input_names[j] for j in costs.low.isfinite().nonzero()] == ["hours-per-week"]
    assert data.class_names[1] == ">50K"
