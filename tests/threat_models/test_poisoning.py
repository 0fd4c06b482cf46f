import json

import numpy as np
import pytest
import torch

from harness import ContractError, Method, Trial, check_plugin
from harness.contracts.evaluation import AuditLimits
from harness.threat_models import Edits, Poisoning
from support import blobs, training_data

THREAT = "{kind: poisoning, budgets: [0, 2, 5]}"

PLUGINS = """
    @register("on_components", certifies=[Poisoning])
    class OnComponents(Method):
        'Votes on the first principal components, as if no example could move them.'

        def fit(self, train):
            x = train.x.flatten(1)
            axes = torch.linalg.svd(x - x.mean(0), False).Vh[:1].T
            ranks = lambda test: (test.flatten(1) @ axes - (x @ axes).T).abs().argsort().argsort()
            return LabelVote(lambda test: ranks(test) < len(x) // 4, train)

    @register("by_position", certifies=[Poisoning])
    class ByPosition(PartitionVote):
        'Partitions by position, which one deletion shifts.'
    """


def test_certified_rows_are_tight_and_the_others_are_attacked(project):
    methods = [f"{{kind: {kind}, parts: 15}}" for kind in ("dpa", "run_off", "partition_vote")]
    methods += ["{kind: finite_aggregation, parts: 15, spread: 2}", "{kind: exact_ridge}"]
    methods += ["{kind: nearest_neighbours, k: 15}", "{kind: bagging, size: 6, samples: 150}"]
    x, y = blobs(150)
    project.save(x_train=x, y_train=y)
    assert project.run(*methods, threat_model=THREAT, audit="{examples: 3}").exit_code == 0
    rows = {row["method"]: row for row in project.rows(budget=2)}
    assert rows["dpa"]["tightness"] == 1 and rows["dpa"]["certified"] > 0.6
    assert min(rows[kind]["tightness"] for kind in ("run_off", "finite_aggregation")) > 0.7
    assert rows["nearest_neighbours"]["tightness"] > 0.7 and rows["bagging"]["tightness"] > 0
    assert rows["partition_vote"]["certified"] is rows["exact_ridge"]["certified"] is None
    assert rows["exact_ridge"]["attacked"] == 0, "one stretched example turns a linear model"
    assert "inserted" in project.row_pages()


def test_a_stored_witness_replays(project):
    assert project.run("{kind: dpa, parts: 9}", threat_model=THREAT).exit_code == 0
    method, arrays = Method.model_validate({"kind": "dpa", "parts": 9}), project.arrays
    results = project.results()
    found = results.store.reusable(results.records[0].key)[1].dropna(subset="witness")
    for row in found.to_dict("records"):
        witness = json.loads(row["witness"])
        x = np.zeros((len(witness["label"]), 5), "float32")
        for place, value in zip(witness["changed"], witness["value"], strict=True):
            x[place // 5 :, place % 5] = value
        kept = np.delete(np.arange(60), witness["deleted"])
        x, y = np.r_[arrays["x_train"][kept], x], np.r_[arrays["y_train"][kept], witness["label"]]
        model = method.seeded_fit(training_data(method, torch.tensor(x), torch.tensor(y).long(), 3))
        answer = model.predict(torch.tensor(arrays["x_test"][row["index"]])[None])
        assert answer == witness["prediction"] != row["prediction"]
    assert len(found) == 6


@pytest.mark.parametrize("step", ["{kind: pca, components: 2}", "{kind: normalize}"])
def test_no_certificate_after_a_step_that_learns(project, step):
    result = project.run("{kind: dpa, parts: 5}", threat_model=THREAT, features=f"[{step}]")
    assert result.exit_code == 2 and "learns from the training inputs" in result.stderr
    fixed = "[{kind: normalize, centre: false}]"
    assert project.run("{kind: dpa, parts: 5}", threat_model=THREAT, features=fixed).exit_code == 0


def test_a_witness_goes_through_the_steps_that_learn(project):
    """A vote of 31 on fixed features outlasts two edits. Two outliers take over both axes."""
    x, y = blobs(300, d=30, spread=0.5)
    project.save(x_train=x[12:], y_train=y[12:], x_test=x[:12], y_test=y[:12])
    attacked = []
    for features in ("[]", "[{kind: pca, components: 2}]"):
        keys = {"threat_model": THREAT, "features": features, "audit": "{examples: 12}"}
        assert project.run("{kind: knn_vote, k: 31}", **keys).exit_code == 0
        attacked.append([row["attacked"] for row in project.rows()])
    assert attacked[0] == [1, 1, 1] and attacked[1][0] == 1 > attacked[1][2]


def test_methods_that_need_fixed_inputs_are_refuted(project):
    plugins = project.plugin(PLUGINS)
    x, y = blobs(212, n_classes=2, d=30, spread=0.5)
    project.save(x_train=x[12:], y_train=y[12:], x_test=x[:12], y_test=y[:12])
    keys = {"threat_model": THREAT, "plugins": plugins, "audit": "{examples: 12}"}
    assert project.run("{kind: on_components}", **keys).exit_code == 1
    assert project.rows()[0]["status"] == "refuted"
    faults = check_plugin(project.folder / "plugin.py")
    assert {fault.partition(",")[0] for fault in faults} == {"on_components", "by_position"}
    assert all("is certified as class" in fault for fault in faults)


@pytest.mark.parametrize(
    "change",
    [
        *({"deleted": [0, 0]}, {"deleted": [9]}, {"deleted": [-1]}, {"y": [3]}, {"y": [0.5]}),
        *({"y": [0, 1]}, {"x": [[0.0] * 4]}, {"x": [[np.nan] * 5]}),
    ],
    ids=str,
)
def test_a_witness_outside_the_threat_is_refused(change):
    method = Method.model_validate({"kind": "exact_ridge"})
    trial = Trial(method, training_data(method, *blobs(9), 3), blobs(2)[0], False)
    adversary = Poisoning(budgets=[0]).adversary(trial, trial.fit(), AuditLimits())
    good = {"deleted": [1], "x": [[0.0] * 5], "y": [2]}
    assert adversary.cost(adversary.validate(Edits(**good))) == 2
    with pytest.raises(ContractError):
        adversary.validate(Edits(**good | change))


def test_no_certificate_on_a_table_that_one_row_could_rescale(project):
    rows = [f"{n % 2 + n / 100},{n % 2}" for n in range(60)]
    (project.folder / "t.csv").write_text("\n".join(["a,y", *rows]))
    keys = {"threat_model": THREAT, "dataset": "{kind: table, path: t.csv, label: y}"}
    result = project.run("{kind: nearest_neighbours, k: 9}", **keys)
    assert result.exit_code == 2 and "standardise: false" in result.stderr
    assert project.rerun("--set", "dataset.standardise=false").exit_code == 0
