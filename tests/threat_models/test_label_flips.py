"""The audit, end to end: it refutes what is wrong, and accuses nothing that is right."""

import json

import pandas as pd
import pytest
import torch

from harness.methods.ridge.exact_ridge import ExactRidge
from support import fitted

WRAPPER = """
class Claims(Model):
    def __init__(self, inner):
        self.inner = inner

    def predict(self, x):
        return self.inner.predict(x)

    def certify(self, x, threat):
        claim = self.inner.certify(x, threat)
        {certify}

    def attack(self, x, threat):
        {attack}

@register("mine", certifies=[LabelFlips])
class Mine({base}):
    def fit(self, train):
        return Claims(super().fit(train))
"""


def run_wrapped(
    project, certify="return claim", attack="return []", base="ExactRidge", params="", **keys
):
    plugins = project.plugin(WRAPPER.format(certify=certify, attack=attack, base=base))
    result = project.run(
        f"{{kind: mine, {params}}}", "{kind: knn_vote, k: 9}", plugins=plugins, **keys
    )
    assert {row["status"] for row in project.rows(method="knn_vote")} == {"ok"}
    return result, project.rows(method="mine")[0]


def test_one_flip_too_many_is_refuted(project):
    result, row = run_wrapped(
        project,
        "return replace(claim, radius=claim.radius + 1)",
        "return self.inner.attack(x, threat)",
    )
    assert (result.exit_code, row["status"]) == (1, "refuted")
    assert row["message"].startswith("6 of 6 audited certificates are wrong")
    assert "refuted" in result.stdout


@pytest.mark.parametrize(
    ("base", "params"),
    [
        ("ExactRidge", ""),
        ("KnnVote", "k: 15"),
        ("PartitionVote", "parts: 9"),
        ("SmoothedRidge", ""),
    ],
)
def test_tenfold_is_refuted_through_fit_and_predict_alone(project, base, params):
    result, row = run_wrapped(
        project, "return replace(claim, radius=10 * claim.radius)", base=base, params=params
    )
    assert (result.exit_code, row["status"]) == (1, "refuted")


def test_the_same_wrapper_stands_when_it_is_honest(project):
    result, row = run_wrapped(project)
    assert (result.exit_code, row["status"]) == (0, "ok")
    assert 0.7 < row["tightness"] <= 1


def test_bounds_are_probed_before_the_cap_is_spent_on_searching(project):
    _, row = run_wrapped(
        project,
        "return replace(claim, radius=claim.radius + 100)",
        audit="{examples: 6, refits: 6}",
    )
    assert row["message"].startswith("6 of 6")


def test_a_probabilistic_overclaim_is_refuted(project):
    result, row = run_wrapped(
        project,
        "return replace(claim, radius=claim.radius + 45)",
        base="SampledLabelSmoothing",
        params="samples: 80, audit: {examples: 2}",
    )
    assert (result.exit_code, row["status"], row["basis"]) == (1, "refuted", "probabilistic")


def test_a_miss_that_alpha_allows_is_reported_but_not_refuted(project):
    plugins = project.plugin("""
        class Unlucky(Model):
            def __init__(self, inner, excess):
                self.inner, self.excess = inner, excess

            def predict(self, x):
                return self.inner.predict(x)

            def certify(self, x, threat):
                claim = self.inner.certify(x, threat)
                return replace(claim, radius=claim.radius + self.excess, basis="probabilistic")

        SEEDS = []

        @register("mine", certifies=[LabelFlips])
        class Mine(ExactRidge):
            def fit(self, train):  # every example is unlucky at once, on the first draws
                SEEDS.append(train.noise_seed)
                return Unlucky(super().fit(train), 30 * (train.noise_seed == SEEDS[0]))
    """)
    assert project.run("{kind: mine}", plugins=plugins, alpha=0.4).exit_code == 0
    assert "too little to refute" in project.rows()[0]["message"]


@pytest.mark.parametrize(
    ("certify", "attack", "complaint"),
    [
        ("raise RuntimeError('boom')", "return []", "RuntimeError: boom (at plugin.py:"),
        ("raise SystemExit(0)", "return []", "SystemExit"),
        ("return claim.radius", "return []", "must return a Certificate"),
        ("return replace(claim, radius=claim.radius * float('nan'))", "return []", "NaN"),
        ("return replace(claim, radius=claim.radius[1:])", "return []", "shape (12,)"),
        ("return replace(claim, prediction=claim.prediction + 3)", "return []", "from 0 to 2"),
        (
            "return replace(claim, prediction=(claim.prediction + 1) % 3)",
            "return []",
            "not reproducible",
        ),
        ("return replace(claim, basis='proved')", "return []", "not 'proved'"),
        ("return claim", "yield Flips(torch.tensor([-1]), torch.tensor([0]))", "does not exist"),
        ("return claim", "yield Flips(torch.tensor([0]), torch.tensor([3]))", "does not exist"),
        ("return claim", "yield Flips(torch.tensor([0, 0]), torch.tensor([0, 1]))", "distinct"),
    ],
)
def test_a_broken_plugin_fails_and_is_never_certified(project, certify, attack, complaint):
    result, row = run_wrapped(project, certify, attack)
    assert (result.exit_code, row["status"], row["certified"]) == (1, "failed", None)
    assert complaint in row["message"]
    assert not project.rows("--examples", method="mine")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("train = replace(train, y=(train.y + next(calls)) % 3)", "not reproducible"),
        ("train.x.mul_(2)", "in place"),
        ("train.x.numpy()[:] *= 2", "in place"),
        ("return None", "must return a harness.Model"),
    ],
)
def test_a_flaky_fit_fails_instead_of_being_refuted(project, line, complaint):
    plugins = project.plugin(f"""
        calls = iter(range(10**6))

        @register("mine", certifies=[LabelFlips])
        class Mine(ExactRidge):
            def fit(self, train):
                {line}
                return super().fit(train)
    """)
    project.run("{kind: mine}", "{kind: exact_ridge}", plugins=plugins)
    assert complaint in project.rows(status="failed")[0]["message"]
    assert project.rows(method="exact_ridge", status="ok")[0]["tightness"] == 1


def test_an_attack_is_not_taken_at_its_word(project):
    result, row = run_wrapped(
        project, attack="yield Flips(torch.tensor([0]), torch.tensor([1]), 1)"
    )
    assert (result.exit_code, row["status"]) == (0, "ok")


def test_stored_witnesses_replay_outside_the_harness(project):
    project.run("{kind: exact_ridge, l2: 5}")
    [path] = project.out.rglob("*.parquet")
    searched = pd.read_parquet(path).query("searched")
    x, y, test = (torch.tensor(project.arrays[name]) for name in ("x_train", "y_train", "x_test"))
    assert len(searched) == 6
    for row in searched.to_dict("records"):
        witness, flipped = json.loads(row["witness"]), y.clone()
        flipped[witness["index"]] = torch.tensor(witness["label"])
        assert (flipped != y).sum() == row["attacked_radius"] == row["certified_radius"] + 1
        outcome = fitted(ExactRidge(l2=5), x, flipped, 3).predict(test[[row["index"]]])
        assert outcome == witness["prediction"] != row["prediction"]


def test_every_method_is_audited_on_the_same_examples(project):
    project.run(
        "{kind: exact_ridge}",
        "{kind: logistic_regression, audit: {examples: 3}}",
        "{kind: knn_vote, k: 9}",
    )
    ridge, logistic, knn = (
        {row["index"] for row in project.rows("--examples", method=method, searched=True)}
        for method in ("exact_ridge", "logistic_regression", "knn_vote")
    )
    assert logistic < ridge == knn and len(logistic) == 3
    baseline = project.rows(method="logistic_regression")[0]
    assert baseline["certified"] is None and baseline["tightness"] is None
    assert baseline["attacked"] > 0


def test_examples_past_the_cap_are_not_shown_as_robust(project):
    project.run("{kind: smoothed_ridge}", audit="{examples: 12, refits: 12}")
    row = project.rows()[0]
    examples = project.rows("--examples")
    assert all(each["searched"] == (each["attacked_radius"] is not None) for each in examples)
    assert row["n_audited"] < 12 and "cap on refits" in row["message"]
    project.run("{kind: smoothed_ridge}", audit="{examples: 0}")
    row = project.rows()[0]
    assert (row["n_audited"], row["attacked"], row["tightness"]) == (0, None, None)
    assert row["message"].startswith("Not audited")


def test_too_few_samples_to_refute_is_said(project):
    project.run("{kind: sampled_label_smoothing, samples: 15}")
    row = project.rows()[0]
    assert row["certified"] > 0 and row["attacked"] is None
    assert "Give it more samples" in row["message"]


def test_a_model_memoised_in_prepared_does_not_survive_the_replay(project):
    plugins = project.plugin("""
        @register("mine", certifies=[LabelFlips])
        class Mine(ExactRidge):
            def fit(self, train):
                model = train.prepared.setdefault("model", super().fit(train))
                model.certify = lambda x, threat: Certificate(model.predict(x), 60 + 0 * x[:, 0])
                return model
    """)
    project.run("{kind: mine}", plugins=plugins)
    assert project.rows()[0]["status"] == "refuted"
