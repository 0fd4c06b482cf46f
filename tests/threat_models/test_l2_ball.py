import json

import numpy as np
import pytest
import torch
from scipy.stats import binom

from harness.audit.per_example.attacks import Finding
from harness.audit.per_example.recertify import beyond_chance
from harness.contracts.trial import Trial
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.results.store import open_results
from harness.threat_models.ball.labels_only import LabelsOnly
from support import Halfspace, blobs, training_data

LINEAR = f"{{kind: linear_bounds, network: {Halfspace.NETWORK}}}"
PLUGINS = """
class Altered(Model):
    def __init__(self, method, inner):
        self.method, self.inner = method, inner

    def predict(self, x):
        return self.inner.predict(x)

    def certify(self, x, threat):
        claim = self.inner.certify(x, threat)
        return replace(claim, radius=claim.radius * self.method.factor)

    def scores(self, x):
        if self.method.scores == "honest":
            return self.inner.scores(x)
        if self.method.scores == "askew":
            return self.inner.scores(x + 3 * (x.roll(1, 1) - 0.5)).softmax(1)
        if self.method.scores == "masked":
            return self.inner.scores(x).detach() + 0 * x.sum()
        return torch.zeros(len(x), 2) if self.method.scores == "false" else None

    def attack(self, x, threat):
        return [torch.tensor(self.method.offers)] if self.method.offers else []

@register("altered", certifies=[L2Ball])
class Alter(Method):
    base: Method
    factor: float = 1
    scores: str = "honest"
    offers: list[float] = []

    def fit(self, train):
        return Altered(self, self.base.seeded_fit(train))
"""


def run_altered(halfspace, base, more, **keys):
    method = f"{{kind: altered, base: {base}, {more}}}"
    result = halfspace.run(method, plugins=halfspace.plugin(PLUGINS), **keys)
    return result.exit_code, halfspace.rows()[0]


def test_the_bracket_closes_on_a_half_space_as_draws_grow(halfspace):
    widths = []
    for n in (400, 40_000):
        method = halfspace.smoothing(f"n: {n}, predict_n: {n}")
        assert halfspace.run(method, audit="{examples: 12, queries: 0}").exit_code == 0
        low, high = halfspace.column("certified_radius"), halfspace.column("attacked_radius")
        assert (low < halfspace.distance).all() and (halfspace.distance < high).all()
        widths.append([np.mean(halfspace.distance - low), np.mean(high - halfspace.distance)])
    assert (np.array(widths[1]) < np.array(widths[0]) / 4).all()
    assert halfspace.rows()[0]["tightness"] > 0.9


def test_an_exact_certificate_stands_and_its_witnesses_are_real(halfspace):
    assert halfspace.run(LINEAR, audit="{examples: 12, queries: 0}").exit_code == 0
    assert halfspace.column("attacked_radius") == pytest.approx(halfspace.distance, rel=1e-4)
    [results] = open_results(halfspace.out)
    table = results.store.examples(results.records[0].key)
    changes = torch.tensor([json.loads(witness)["perturbation"] for witness in table["witness"]])
    assert changes.norm(dim=1).numpy() == pytest.approx(table["attacked_radius"])
    before, after = halfspace.signed(halfspace.x), halfspace.signed(halfspace.x + changes)
    assert (after * before.sign() < 1e-6).all()


@pytest.mark.parametrize("scores", ["honest", "askew", "masked", "false", "none"])
@pytest.mark.parametrize("base", ["n: 1000", "n: 1000, sequential: true", None])
def test_doubled_radii_are_refuted(halfspace, base, scores):
    base = halfspace.smoothing(base) if base else LINEAR
    more = f"factor: 2, scores: '{scores}'"
    status, row = run_altered(halfspace, base, more, audit="{examples: 4, queries: 500}")
    assert (status, row["status"]) == (1, "refuted")


def test_a_thousandth_too_much_is_refuted_and_rounding_is_not(halfspace):
    assert run_altered(halfspace, LINEAR, "factor: 1.001")[1]["status"] == "refuted"
    assert run_altered(halfspace, LINEAR, "factor: 1.000005")[1]["status"] == "ok"


def test_a_modest_overclaim_from_few_draws_is_refuted(halfspace):
    base, audit = halfspace.smoothing("n: 2000"), "{examples: 12, queries: 0}"
    assert run_altered(halfspace, base, "factor: 1.4", audit=audit)[1]["status"] == "refuted"


@pytest.mark.parametrize("alpha", [1e-9, 0.001, 0.05, 0.4])
def test_certifying_again_refutes_within_its_risk(alpha):
    beaten, asked = [Finding(0, 0, radius=2, cost=1)], []
    assert beyond_chance(beaten, alpha, lambda _, number: not asked.append(number))
    needed = len(asked)
    asked.clear()
    assert not beyond_chance(beaten, alpha, lambda _, number: bool(asked.append(number)))
    trials = len(asked) + needed - 1
    assert binom.sf(needed - 1, trials, alpha) <= 5e-7 < binom.sf(needed - 2, trials, alpha)


def test_noise_from_the_global_generator_follows_the_noise_seed():
    x, y = blobs(10)
    trial = Trial(ExactRidge(), training_data(ExactRidge(), x, y, 3), x, certifies=True)
    draws = [trial.fit(noise_seed=seed) and torch.rand(1).item() for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def test_misses_that_alpha_allows_do_not_refute(halfspace):
    method = halfspace.smoothing("n: 100000, predict_n: 100000")
    halfspace.run(method, alpha=0.49, audit="{examples: 12, queries: 0}")
    assert (halfspace.column("certified_radius") > halfspace.distance).any()
    assert halfspace.rows()[0]["status"] == "ok"


def test_witnesses_are_confirmed_on_noise_that_the_search_never_saw(halfspace):
    """This model is fooled by anything, but only on the noise that it was first given."""
    plugins = halfspace.plugin(f"""
        SEEDS, CLEAN = [], torch.tensor({halfspace.x.tolist()})

        class Lucky(Model):
            def __init__(self, seen):
                self.seen = seen

            def predict(self, x):
                moved = ~(x[:, None] == CLEAN).all(2).any(1)
                return (moved & self.seen).long()

            def certify(self, x, threat):
                return Certificate(self.predict(x), torch.ones(len(x)), "probabilistic")

        @register("lucky", certifies=[L2Ball])
        class Luck(Method):
            def fit(self, train):
                SEEDS.append(train.noise_seed)
                assert len(SEEDS) <= 4, "a witness needs no fit of its own"
                return Lucky(train.noise_seed == SEEDS[0])
        """)
    assert halfspace.run("{kind: lucky}", plugins=plugins).exit_code == 0
    [results] = open_results(halfspace.out)
    assert results.records[0].verdict.refits > 4
    assert np.isnan(halfspace.column("attacked_radius")).all()


def test_labels_alone_find_the_normal_within_their_queries():
    torch.manual_seed(0)
    normal, asked = torch.nn.functional.normalize(torch.randn(200), dim=0), []

    def fooled(changes):
        asked.append(len(changes))
        return changes @ normal > 1

    start = 20 * torch.nn.functional.normalize(torch.randn(1, 200)) + 4 * normal
    lines_alone = LabelsOnly(fooled, 15, torch.eye(200), 0.05).attack([start])
    asked.clear()
    ray = LabelsOnly(fooled, 1500, torch.eye(200), 0.05).attack([start])
    assert 1 <= ray.reach < 1.05 and lines_alone.reach > 3 and sum(asked) <= 1500


def test_a_methods_own_attack_is_used_and_checked(halfspace):
    keys = {"audit": "{examples: 12, queries: 0}"}
    run_altered(halfspace, LINEAR, f"scores: none, offers: {halfspace.normal.tolist()}", **keys)
    below = (halfspace.signed(halfspace.x) < 0).numpy()
    found = halfspace.column("attacked_radius")
    assert found[below] == pytest.approx(halfspace.distance[below], rel=1e-4)
    assert np.isnan(found[~below]).all()
    _, row = run_altered(halfspace, LINEAR, "offers: [1.0]")
    assert row["status"] == "failed" and "shape (16,)" in row["message"]


def test_any_method_runs_as_an_undefended_baseline(halfspace):
    undefended = f"{{kind: undefended, network: {Halfspace.NETWORK}}}"
    others = "{kind: logistic_regression}", "{kind: exact_ridge}"
    assert halfspace.run(undefended, *others).exit_code == 0
    for method in ("undefended", "logistic_regression", "exact_ridge"):
        assert np.isnan(halfspace.column("certified_radius", method=method)).all()
        assert np.isfinite(halfspace.column("attacked_radius", method=method)).sum() == 4
    assert [row["Mean certified"] for row in halfspace.figures()] == [None] * 3


def test_a_sequential_row_has_no_average_and_its_tightness_is_from_a_full_run(halfspace):
    halfspace.run(halfspace.smoothing("n: 20000, grid: {sequential: [false, true]}"))
    fixed, early = (halfspace.rows(budget=0.1, stopped_early=flag)[0] for flag in (False, True))
    assert early["tightness"] == pytest.approx(fixed["tightness"], abs=0.01)
    full, stopped = (halfspace.column("certified_radius", stopped_early=f) for f in (False, True))
    assert stopped.mean() < 0.9 * full.mean()
    averages = {row["Average radius"] for row in halfspace.figures()}
    assert averages == {None, full.mean()}


def test_figures_count_a_wrong_answer_as_nothing(halfspace):
    labels = halfspace.arrays["y_test"].clone()
    labels[:2] = 1 - labels[:2]
    halfspace.save(y_test=labels)
    halfspace.run(LINEAR)
    radius = np.concatenate([[0, 0], halfspace.distance[2:]])
    [figures] = halfspace.figures()
    assert figures["Average radius"] == pytest.approx(radius.mean())
    assert figures["Mean certified"] == pytest.approx((radius[:, None] >= [0.1, 0.3, 0.5]).mean())


def test_a_network_at_chance_is_reported(halfspace):
    halfspace.save(x_test=halfspace.arrays["x_train"] * 0.999, y_test=halfspace.arrays["y_train"])
    assert "at chance" not in halfspace.run(LINEAR).stdout
    halfspace.save_weights(halfspace.normal, halfspace.offset + 100)
    assert "predicts at chance" in halfspace.run(LINEAR).stdout


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"features": "[{kind: normalize}]"}, "takes no 'features'"),
        (
            {"threat_model": "{kind: l2_ball, budgets: [1], range: [0, 0.5]}"},
            "outside the declared",
        ),
        ({"threat_model": "{kind: l2_ball, budgets: [-1]}"}, "not allowed"),
        ({"threat_model": "{kind: l2_ball, budgets: [true]}"}, "not allowed"),
    ],
)
def test_bad_suites(halfspace, keys, message):
    result = halfspace.run(**keys)
    assert result.exit_code == 2 and message in result.stderr and not halfspace.out.exists()


def test_normalised_data_is_refused_until_its_range_is_declared(halfspace):
    halfspace.save(x_test=(halfspace.x - 0.5) / 0.2)
    assert "outside the declared range [0.0, 1.0]" in halfspace.run(LINEAR).stderr
    unbounded = "{kind: l2_ball, budgets: [1], range: null}"
    assert halfspace.run(LINEAR, threat_model=unbounded).exit_code == 0
