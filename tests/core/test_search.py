import numpy as np
import pytest
import torch

from harness.results.standings import standings
from harness.suite.search import Search
from harness.suite.selection import DomainAverage, TrainingDomain

SEARCH = "search: {trials: 4, l2: {log_uniform: [1e-4, 1e2]}}"
RULES = ["training_domain", "worst_group", "leave_one_domain_out"]
SPY = """
    import json, pathlib
    class Axis(Model):
        def __init__(self, axis): self.axis = axis
        def predict(self, x): return (x[:, self.axis] > 0).long()
    @register("axis")
    class OneAxis(Method):
        axis: int = 0
        def fit(self, train):
            assert train.group is None
            with pathlib.Path(__file__).with_name("fits").open("a") as log:
                print(len(train.y), file=log)
            return Axis([0, 1][self.axis])
"""


def test_draws_are_seeded_in_range_and_stable():
    space = {
        "a": {"log_uniform": [1e-5, 1e-1]},
        "b": {"int_uniform": [1, 2]},
        "c": {"choice": [[1], "x"]},
    }
    draws = Search(trials=200, **space).draws(0)
    logs = np.log10([draw["a"] for draw in draws])
    assert logs.min() >= -5 and logs.max() <= -1 and np.median(logs) == pytest.approx(-3, abs=0.4)
    assert {draw["b"] for draw in draws} == {1, 2} and {str(d["c"]) for d in draws} == {"[1]", "x"}
    assert Search(trials=3, a=space["a"]).draws(0) == [{"a": draw["a"]} for draw in draws[:3]]
    assert Search(trials=3, **space).draws(1) != draws[:3]


@pytest.mark.parametrize(
    ("rule", "axis", "fits"),
    [
        ("{kind: training_domain, share: 0.6}", 1, {336}),  # the spurious axis is right more often
        ("{kind: worst_group, share: 0.5}", 0, {420}),
        ("leave_one_domain_out", 0, {460, 800}),
        ("oracle", 0, {840}),
    ],
)
def test_each_rule_picks_its_own_winner(grouped, rule, axis, fits):
    method = f"{{kind: axis, search: {{trials: 6, axis: {{choice: [0, 1]}}}}, select: {rule}}}"
    assert grouped.run(method, plugins=grouped.plugin(SPY)).exit_code == 0
    assert grouped.rows()[0]["chosen"] == {"axis": axis}
    *trials, last = map(int, (grouped.folder / "fits").read_text().split())
    assert set(trials) == fits and last == (max(fits) if len(fits) == 1 else 840)
    [row] = standings(grouped.results())
    assert (rule == "oracle") == ("oracle: chosen on test" in grouped.page())
    # On its worst group the spurious axis is no better than a constant.
    assert (row.rank is None) == (rule == "oracle" or axis == 1)
    assert ("group labels" in row.badges) == ("group" in rule or "domain_out" in rule)


def test_an_oracles_certificate_allows_for_its_choice(grouped):
    oracle = "{kind: axis, search: {trials: 8, axis: {choice: [0]}}, select: oracle}"
    grouped.run(oracle, plugins=grouped.plugin(SPY), alpha=0.08)
    chosen = grouped.rows()[1]["certified"]
    grouped.run("{kind: axis}", plugins=grouped.plugin(SPY), alpha=0.01)
    assert chosen == grouped.rows()[1]["certified"]


def test_shuffling_the_test_labels_changes_no_model_and_no_selection(grouped):
    methods = [f"{{kind: erm, {SEARCH}, select: {rule}}}" for rule in RULES]
    methods += [
        f"{{kind: {kind}, hidden: [4], steps: 10}}" for kind in ("group_dro", "dfr", "irm", "dann")
    ]

    def outcome():
        assert grouped.run(*methods).exit_code == 0
        records = grouped.results().records
        predictions = [row["prediction"] for row in grouped.rows("--examples")]
        return predictions, [(r.selection, r.summary.diagnostics) for r in records]

    before, scores = outcome(), grouped.figures()
    grouped.save(y_test=np.random.default_rng(0).permutation(grouped.arrays["y_test"]))
    assert outcome() == before and grouped.figures() != scores


def test_seeds_search_apart_and_share_a_row(grouped):
    assert grouped.run(f"{{kind: erm, {SEARCH}}}", seeds="[0, 1]").exit_code == 0
    first, second = grouped.rows(budget=0)
    assert first["chosen"] != second["chosen"] and "l2" not in first["params"]
    assert first["params"]["select"]["kind"] == "training_domain"
    [row] = standings(grouped.results())
    assert row.status == "ok" and "2 cached" in grouped.rerun().stderr
    assert "2 to run" in grouped.rerun("--set", "methods.0.search.trials=5").stderr


def test_a_failing_trial_cannot_win_and_all_failing_fails(grouped):
    plugins = grouped.plugin(SPY)
    grouped.run("{kind: axis, search: {trials: 6, axis: {choice: [0, 7]}}}", plugins=plugins)
    assert grouped.rows()[0]["chosen"] == {"axis": 0}
    assert "failed: list index" in grouped.row_pages()
    assert (
        grouped.run("{kind: axis, search: {axis: {choice: [7]}}}", plugins=plugins).exit_code == 1
    )


def test_a_nested_parameter(grouped):
    search = "search: {trials: 3, base.l2: {uniform: [1, 2]}}"
    method = f"{{kind: partition_vote, parts: 3, base: {{kind: exact_ridge}}, {search}}}"
    assert grouped.run(method).exit_code == 0
    assert 1 <= grouped.rows()[0]["chosen"]["base.l2"] <= 2


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("select: oracle", "Add one"),
        (f"{SEARCH}, select: worst", "Did you mean 'worst_group'?"),
        (f"{SEARCH}, l2: 1", "both set and searched"),
        ("search: {trials: 3}", "name a parameter"),
        ("search: {l3: {uniform: [0, 1]}}", "unknown key 'l3'"),
        ("search: {l2: {uniform: [1, 0]}}", "Swap its ends"),
        ("search: {l2: {log_uniform: [0, 1]}}", "greater than 0"),
        ("search: {l2: {normal: [0, 1]}}", "unknown key 'normal'"),
        ("search: {l2: [1, 2]}", "should be a mapping"),
        ("search: {steps: {uniform: [1, 2]}}", "integer"),
        ("search: {backbone.width: {choice: [1]}}", "set what holds"),
        ("search: {trials: 5000, l2: {uniform: [0, 1]}}", "1000"),
    ],
)
def test_bad_searches(grouped, keys, complaint):
    result = grouped.run(f"{{kind: erm, {keys}}}")
    assert result.exit_code == 2 and "suite.yaml:" in result.stderr and complaint in result.stderr


def test_the_domain_average_weighs_small_domains_as_large_ones():
    correct, group = torch.tensor([True] * 8 + [False] * 2), torch.tensor([0] * 8 + [1] * 2)
    assert TrainingDomain().score(correct, group) == pytest.approx(0.8)
    assert DomainAverage().score(correct, group) == pytest.approx(0.5)


def test_only_a_method_that_declares_it_gets_the_validation_split(grouped):
    plugin = grouped.plugin("""
        class Counting(Erm):
            def fit(self, train):
                model = super().fit(train)
                model.notes["held"] = len(train.validation.y) if train.validation else 0
                return model
        register("plain")(type("Plain", (Counting,), {"__module__": __name__}))
        register("declares", uses=["validation_data"])(Counting)
    """)

    def seen(**keys):
        dataset = "{kind: arrays, path: data.npz, validation: 100}"
        rows = "{kind: plain}", "{kind: declares}"
        assert grouped.run(*rows, dataset=dataset, plugins=plugin, **keys).exit_code == 0
        return [(r.summary.diagnostics["held"], r.uses) for r in grouped.results().records]

    assert seen() == [(0, []), (100, ["validation_data"])]
    flips = {"threat_model": "{kind: label_flips, budgets: [0]}", "audit": "{examples: 0}"}
    assert seen(**flips) == [(0, []), (0, [])]
