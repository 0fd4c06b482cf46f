import json
import math

import numpy as np
import pytest
import torch
from scipy.stats import binom
from torch.nn.functional import cross_entropy, one_hot

from harness.data import Split
from harness.methods.learners.erm import Erm
from harness.results.standings import standings
from harness.threat_models import disagreement_loss
from harness.threat_models.unlabeled_target.concentration import concentration
from harness.threat_models.unlabeled_target.critics import (
    CriticProblem,
    Critics,
    Sample,
    _stability,
)
from harness.threat_models.unlabeled_target.estimates import estimates, temperature, transport_cost
from harness.threat_models.unlabeled_target.losses import disagreement_slopes
from harness.threat_models.unlabeled_target.outputs import (
    Outputs,
    logits_follow_from_predictions,
    narrow,
)
from support import bumps, fitted, harness

THREAT = "kind: unlabeled_target, critics: {count: 5, epochs: 15}"
LOGITS = "{kind: unlabeled_target, critics: {count: 5, epochs: 15, inputs: logits}}"
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def moved_marks():
    x, y = bumps(4000, 2)
    x[::2, 3:] += 2.5 * (torch.eye(3)[(y[::2] + 1) % 3] - torch.eye(3)[y[::2]])
    return x, y


def outputs(project, target, labels=True, **changes):
    """The file that a user would save from their own model."""
    model, arrays = fitted(Erm(), *bumps(4000, 0), 3), {}
    for side, (x, y) in (("source", bumps(4000, 1)), ("target", target)):
        arrays |= {f"{side}_features": x, f"{side}_logits": model.scores(x), f"{side}_labels": y}
    arrays |= changes if labels else changes | {"target_labels": None}
    np.savez(project.folder / "mine.npz", **{k: v for k, v in arrays.items() if v is not None})
    return ["--out", project.out, "--set", f"dataset.path={project.folder / 'mine.npz'}"]


def errors(project):
    return {by: error for by, _, error in project.rows()[0]["reports"][0]["rows"]}


def test_known_values():
    loss = disagreement_loss(torch.tensor([[2.0, 0, -1]]), torch.tensor([0]))
    assert float(loss) / math.log(2) == pytest.approx(3.7206, abs=1e-4)
    assert concentration(2000, 2000, 0.01).constant == pytest.approx(0.07587, abs=1e-5)
    assert concentration(100, 10**12, 0.01).constant == pytest.approx(
        2 * concentration(10**12, 100, 0.01).constant
    )
    chances = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.4, 0.6]]).double()
    y = torch.tensor([0, 0, 1, 1])
    assert transport_cost(chances, y) == pytest.approx(0.35)
    assert estimates(chances, y, 0.25, chances)["Average confidence"] == pytest.approx(0.25)


def test_for_two_classes_the_loss_is_that_of_the_other_label():
    logits, zero = torch.tensor([[10.0, 0]], requires_grad=True), torch.tensor([0])
    assert disagreement_loss(logits, zero) == cross_entropy(logits, 1 - zero)
    steep, flat = (
        torch.autograd.grad(disagreement_loss(logits, zero, kind), logits)[0][0, 1]
        for kind in ("disagreement", "negated")
    )
    assert (steep, flat) == pytest.approx((-1, -4.54e-5), rel=1e-3)


@pytest.mark.parametrize("kind", ["disagreement", "negated", "dbat"])
def test_the_critics_gradient_is_that_of_their_loss(kind):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(2, 4, 5, generator=generator, requires_grad=True)
    source, target = (
        Sample(torch.randn(n, 5, generator=generator), torch.arange(n) % 4) for n in (7, 9)
    )
    loss = sum(
        cross_entropy(source.x @ w.T, source.predicted)
        + disagreement_loss(target.x @ w.T, target.predicted, kind).mean()
        for w in weights
    )
    ours = Critics(loss=kind)._gradient(weights.detach(), source, target)
    assert torch.allclose(ours, torch.autograd.grad(loss, weights)[0], atol=1e-6)
    own = one_hot(torch.tensor([0]), 3).T[None].float()
    assert disagreement_slopes(torch.tensor([[[1e4], [0], [-1e4]]]), own, kind).isfinite().all()


def test_estimates_on_the_source_itself():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(5000, 2, generator=generator).double()
    y = logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    assert temperature(3 * logits, y) == pytest.approx(3, rel=0.1)
    chances, error = (3 * logits).softmax(1), float((logits.argmax(1) != y).double().mean())
    found = estimates(chances, y, error, chances)
    assert [found[name] for name in ("DoC", "ATC")] == pytest.approx([error] * 2, abs=1 / 5000)
    assert transport_cost(chances, y) >= found["Average confidence"] - 1e-12
    other = estimates(chances, y, error, logits.softmax(1))
    assert other["ATC"] == other["ATC (entropy)"] > error


@pytest.mark.parametrize(
    ("target", "true", "bound", "negated", "atc"),
    [
        (bumps(4000, 2), 0.014, 0.117, 0.017, 0.013),
        (bumps(4000, 2, shift=2), 0.136, 0.461, 0.208, 0.060),
        (bumps(4000, 2, shift=4), 0.430, 0.847, 0.416, 0.056),
        (moved_marks(), 0.278, 0.416, 0.242, 0.091),
    ],
)
def test_reference_shifts(project, target, true, bound, negated, atc):
    more = ["--set", "threat_model.compare=[{loss: negated, tilts: false}]"]
    assert harness("run", "own_model", *outputs(project, target), *more).exit_code == 0
    [row], found = project.rows(), errors(project)
    assert (row["status"], row["basis"], row["budget"]) == ("ok", "conditional", None)
    assert (1 - row["attacked"], found["ATC"]) == pytest.approx((true, atc), abs=0.03)
    assert bound - 0.03 < found["DIS2"] < bound + 0.06 and row["certified"] == 1 - found["DIS2"]
    assert negated < found["DIS2 (loss=negated, tilts=False)"] <= found["DIS2"] + 0.01
    parts = row["witness"]
    assert parts["concentration"] == concentration(2000, 2000, 0.01).constant
    assert found["DIS2"] == parts["source error"] + parts["discrepancy"] + parts["concentration"]


def test_the_source_error_is_that_of_the_half_that_no_critic_saw(project):
    y = bumps(4000, 1)[1]
    guesses = torch.where(torch.arange(4000) < 1000, (y + 1) % 3, y)
    same = {
        f"{side}_{what}": torch.eye(3)[guesses]
        for side in ("source", "target")
        for what in ("features", "logits")
    }
    assert harness("run", "own_model", *outputs(project, bumps(4000, 1), **same)).exit_code == 0
    held = Split.of(y, y).divide(4000, "halves")[0].index[2000:]
    assert project.rows()[0]["witness"]["source error"] == float((held < 1000).double().mean())


def test_permuted_labels_violate_the_assumption_and_change_no_bound(project):
    x, y = bumps(4000, 2)
    assert harness("run", "own_model", *outputs(project, (x, y))).exit_code == 0
    [honest], before = project.rows(), errors(project)
    assert harness("run", "own_model", *outputs(project, (x, (y + 1) % 3))).exit_code == 0
    [row] = project.rows()
    assert row["status"] == "assumption_violated" and row["attacked"] < 0.02
    assert errors(project) | {"Target labels": 0} == before | {"Target labels": 0}
    assert standings(project.results())[0].rank is None

    result = harness("run", "own_model", *outputs(project, (x, y), labels=False))
    [row] = project.rows()
    assert row["certified"] == honest["certified"] and (row["attacked"], row["n_audited"]) == (
        None,
        0,
    )
    assert "Unaudited" in result.stdout and ">unaudited<" in project.page("own-model")
    assert project.rows("--examples")[0]["label"] is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_logits": None}, "named 'target_logits'"),
        ({"target_features": np.zeros((4000, 5))}, "equally many columns"),
        ({"source_logits": np.zeros((9, 3))}, "equally many rows"),
        ({"source_labels": np.arange(4000) % 3 + 1}, "from 0 to 2"),
        ({"target_features": np.full((4000, 6), np.nan)}, "NaN"),
    ],
)
def test_bad_outputs(project, changes, message):
    result = harness("run", "own_model", *outputs(project, bumps(4000, 2), **changes))
    assert result.exit_code == 2 and message in result.stderr


def test_the_bound_covers_a_labelling_that_meets_the_assumption_with_equality():
    """The truth is itself the best critic, so only the concentration term protects the bound."""
    generator, missed, bare = torch.Generator().manual_seed(0), 0, 0
    critics = Critics(count=2, epochs=3, lr=(0.3, 0.3))
    for seed in range(40):
        source = torch.zeros(60, 1).double()
        target = (torch.rand(60, 1, generator=generator) < 0.4).double()  # wrong where it is 1
        pairs = [Sample(x, torch.zeros(60, dtype=torch.long)) for x in (source, target)]
        problem = CriticProblem(tuple(s[:30] for s in pairs), tuple(s[30:] for s in pairs), 2)
        found = critics.strongest(critics.standardise(problem), seed).discrepancy
        assert found == pytest.approx(float(target[30:].mean()), abs=1e-12)
        bare, missed = (
            bare + (found < 0.4),
            missed + (found + concentration(30, 30, 0.1).constant < 0.4),
        )
    assert missed == 0 and bare > 5


@pytest.mark.parametrize(
    "scale", [1e-4, 1e4, torch.eye(400, 6) * 1e6 + 1], ids=["small", "large", "outliers"]
)
def test_the_features_scale_does_not_weaken_the_critics(scale):
    def discrepancy(scale):
        pairs = [
            Sample(scale * x.double(), (x[:, :3] + x[:, 3:]).argmax(1))
            for x, _ in (bumps(400, 0), bumps(400, 1, 4))
        ]
        problem = CriticProblem(tuple(s[:200] for s in pairs), tuple(s[200:] for s in pairs), 3)
        critics = Critics(count=3)
        return critics.strongest(critics.standardise(problem), 0).discrepancy

    assert discrepancy(scale) == pytest.approx(discrepancy(1), abs=0.03) and discrepancy(1) > 0.6


def test_a_linear_truth_under_a_plain_move_is_covered(project):
    source, target = np.random.default_rng(2).normal(size=(2, 4000, 20))
    target[:, 1] += 10
    arrays = {}
    for side, x in (("source", source), ("target", target)):
        arrays |= {f"{side}_features": x, f"{side}_logits": x[:, :1] * [0, 1]}
        arrays[f"{side}_labels"] = x[:, 0] + 0.3 * x[:, 1] > 0
    more = ["--set", "threat_model.compare=[{tilts: false}]"]
    assert (
        harness("run", "own_model", *outputs(project, bumps(9, 0), **arrays), *more).exit_code == 0
    )
    found = errors(project)
    assert found["DIS2 (tilts=False)"] < found["Target labels"] < found["DIS2"] < 0.7


def test_features_that_are_not_the_logits_own_earn_no_certificate(project):
    x, y = bumps(4000, 2, shift=4)
    result = harness("run", "own_model", *outputs(project, (x, y), target_features=x.roll(1, 0)))
    assert "rows in the same order" in result.stdout and project.rows()[0]["certified"] is None


def test_a_checkpoint_may_have_seen_the_source(halfspace):
    method = f"{{kind: undefended, network: {halfspace.NETWORK}}}"
    assert "'unseen: true'" in halfspace.run(method, threat_model=f"{{{THREAT}}}").stdout
    assert halfspace.rows()[0]["certified"] is None
    halfspace.run(method, threat_model=f"{{{THREAT}, unseen: true}}")
    assert halfspace.rows()[0]["certified"] is not None


SPY = """
    import json
    from pathlib import Path

    class Spy(Erm):
        def fit(self, train):
            seen = {k: v.tolist() for k, v in vars(train).items() if isinstance(v, torch.Tensor)}
            Path(__file__).with_name(self.kind + ".json").write_text(json.dumps(seen))
            return super().fit(train)

    for use in ("raw_inputs", "target_inputs", "target_labels"):
        register(use, uses=[use])(type(use, (Spy,), {"__module__": __name__}))
    """


def test_a_method_gets_only_the_target_data_that_it_declares(shifted):
    uses = ("raw_inputs", "target_inputs", "target_labels")
    order = np.argsort(shifted.arrays["y_test"], kind="stable")  # as files in class folders are
    shifted.save(x_test=shifted.arrays["x_test"][order], y_test=shifted.arrays["y_test"][order])
    methods = (f"{{kind: {use}}}" for use in uses)
    assert shifted.run(*methods, plugins=shifted.plugin(SPY), threat=THREAT).exit_code == 0
    blind, adapting, oracle = (json.loads((shifted.folder / f"{u}.json").read_text()) for u in uses)
    assert [set(seen) - {"x", "y"} for seen in (blind, adapting)] == [set(), {"target_x"}]
    assert len(blind["x"]) == 840, "the source examples behind the bound are not trained on"
    tested = shifted.arrays["x_test"][order][[row["index"] for row in shifted.rows("--examples")]]
    assert not {*map(tuple, tested.tolist())} & {*map(tuple, adapting["target_x"])}
    assert abs(np.corrcoef(oracle["target_y"], np.arange(200))[0, 1]) < 0.25
    assert [row.first.method for row in standings(shifted.results()) if not row.rank] == [uses[2]]


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_shuffled_target_labels_change_no_prediction_or_bound(shifted, device):
    network = "network: {kind: mlp, hidden: [8], train: {kind: standard, epochs: 2}}"
    methods = [
        "{kind: dare_jit, search: {trials: 2, l2: {uniform: [0, 1]}}, "
        "select: leave_one_domain_out}",
        f"{{kind: adversarial_adaptation, {network}, steps: 10}}",
    ]

    def outcome():
        assert shifted.run(*methods, threat=THREAT, flags=["--device", device]).exit_code == 0
        return [r["prediction"] for r in shifted.rows("--examples")], [
            r["certified"] for r in shifted.rows()
        ]

    before = outcome()
    shifted.save(y_test=np.random.default_rng(0).permutation(shifted.arrays["y_test"]))
    assert outcome() == before
    assert before[1][0] > 0 and before[1][1] is None, "adversarial training earns no certificate"


def test_coverage_over_shifts(shifted):
    wrong = shifted.arrays | {"y_test": (shifted.arrays["y_test"] + 1) % 3}
    np.savez(shifted.folder / "wrong.npz", **wrong)
    dataset = "{kind: arrays, grid: {path: [data.npz, wrong.npz]}}"
    assert shifted.run(dataset=dataset, threat=THREAT).exit_code == 0
    [report], rows = shifted.results().board.reports, shifted.rows()
    gap = np.mean([abs(row["certified"] - row["attacked"]) for row in rows])
    assert report.rows[0][:6] == [
        "DIS2 (count=5, epochs=15)",
        "conditional bound",
        2,
        0.5,
        0,
        pytest.approx(gap),
    ]
    assert {row[1] for row in report.rows[1:]} == {"estimate"}
    assert report.chart.series[0].x == [1 - row["attacked"] for row in rows]
    assert "scatter" in shifted.page()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dataset": "{kind: arrays, path: data.npz}"}, "'target_share'"),
        ({"threat": "kind: label_flips, budgets: [0]"}, "label_flips does not allow for"),
    ],
)
def test_target_data_must_be_there_and_allowed(shifted, keys, message):
    result = shifted.run("{kind: dare_jit}", **keys)
    assert result.exit_code == 2 and message in result.stderr


VIEWS = """
    class View(Model):
        def __init__(self, method):
            self.method = method

        def hidden(self, x):
            return x[:, :1] if self.method.linear else (2 * x[:, :1]).sin()

        def predict(self, x):
            return (self.hidden(x)[:, 0] > 0).long()

        def scores(self, x):
            if self.method.shows == "classes":
                return torch.eye(2)[self.predict(x)]
            shared = 100 * x[:, 1:2] if self.method.shows == "drowned" else 0
            return torch.cat([-self.hidden(x), self.hidden(x)], 1) + shared

        def features(self, x):
            if self.method.shows == "all":
                return torch.cat([self.hidden(x), x], 1)
            return self.scores(x)

    @register("view")
    class OneClassifier(Method):
        linear: bool = True
        shows: str = "all"

        def fit(self, train):
            return View(self)

    @register("raw_view", uses=["raw_inputs"])
    class OnRawInputs(OneClassifier):
        pass
    """


def moved_aside(project, linear=True, width=2):
    source, target = np.random.default_rng(0).normal(size=(2, 3000, width)).astype("float32")
    target[:, 1:] += 2
    y, y_test = ((x[:, 0] if linear else np.sin(2 * x[:, 0])) > 0 for x in (source, target))
    project.save(x_train=source, y_train=y.astype(int), x_test=target, y_test=y_test.astype(int))
    dataset = "{kind: arrays, path: data.npz, shifted: true}"
    return {"dataset": dataset, "threat_model": f"{{{THREAT}}}", "plugins": project.plugin(VIEWS)}


@pytest.mark.parametrize("linear", [True, False])
def test_a_method_gains_nothing_by_narrowing_its_features_or_scores(project, linear):
    method = f"{{kind: view, linear: {linear}, grid: {{shows: [all, logits, classes]}}}}"
    # Without tilts, only the one-hot predictions let a critic on the inputs imitate the sine.
    threat = f"{{kind: unlabeled_target, critics: {{count: 5, epochs: 15, tilts: {linear}}}}}"
    keys = moved_aside(project, linear) | {"threat_model": threat}
    assert project.run(method, **keys).exit_code == 0
    found = {row["params"]["shows"]: row["certified"] for row in project.rows()}
    assert 0 < found["all"] < 0.75 and max(found.values()) < found["all"] + 0.035


def test_the_critics_see_a_shift_in_very_wide_inputs(project, monkeypatch):
    monkeypatch.setattr("harness.threat_models.unlabeled_target.outputs.WIDEST", 8)
    x = torch.randn(5, 100, generator=torch.Generator().manual_seed(0)).double()
    assert narrow(x).shape == (5, 8) and narrow(x[:1] + x[1:2]).allclose(narrow(x[:2]).sum(0))
    assert (
        project.run("{kind: view, shows: logits}", **moved_aside(project, width=40)).exit_code == 0
    )
    assert project.rows()[0]["witness"]["discrepancy"] > 0.4


@pytest.mark.parametrize(
    ("keys", "unranked", "message"),
    [
        ({}, [], ""),
        ({"features": "[{kind: pca, components: 2}]"}, ["raw_view"], "takes raw inputs"),
    ],
)
def test_a_row_whose_critics_the_board_cannot_fix_says_so(project, keys, unranked, message):
    keys = moved_aside(project) | keys
    assert project.run("{kind: erm}", "{kind: raw_view}", **keys).exit_code == 0
    reasons = {record.method: record.verdict.unaudited for record in project.results().records}
    assert sorted(filter(reasons.get, reasons)) == unranked
    assert all(message in reasons[method] for method in unranked)


def test_on_logits_only_linear_scores_are_ranked_and_a_shared_term_hides_nothing(project):
    keys = moved_aside(project) | {"threat_model": LOGITS}
    method = "{kind: view, grid: {shows: [logits, drowned, classes]}}"
    assert project.run(method, **keys).exit_code == 0
    records = {record.params["shows"]: record for record in project.results().records}
    assert [shows for shows, record in records.items() if record.verdict.unaudited] == ["classes"]
    plain, drowned = (records[shows].summary.points[0].certified for shows in ("logits", "drowned"))
    assert drowned == pytest.approx(plain, abs=0.005)


@pytest.mark.parametrize(("error", "disagreement"), [(0, 0), (0.05, 0.1), (0.2, 0), (0.5, 0.5)])
@pytest.mark.parametrize("on_target", [0.1, 0.5])
def test_bernstein_s_bound_covers_when_errors_and_disagreements_never_cancel(
    error, disagreement, on_target
):
    """Sums over every outcome of 60 source and 200 target examples."""
    e, d, t = np.meshgrid(np.arange(61), np.arange(61), np.arange(201), sparse=True)
    chance = binom.pmf(e, 60, error) * binom.pmf(t, 200, on_target)
    chance = np.nan_to_num(chance * binom.pmf(d, 60 - e, disagreement / (1 - error)))
    added, hoeffding = concentration(60, 200, 0.05, "bernstein"), concentration(60, 200, 0.05)

    def missed(share):
        bound = (e - d + share * (e + d)) / 60 + t / 200 + added.constant
        return chance[bound < error - disagreement + on_target].sum()

    assert chance.sum() == pytest.approx(1) and missed(added.share) <= 0.05
    assert added.constant + added.share * 0.3 < 0.75 * hoeffding.constant
    assert error < 0.5 or missed(0) > 0.05, "the share is needed"


def test_bernstein_s_bound_is_tighter_in_a_run(project):
    found = []
    for inequality in ("hoeffding", "bernstein"):
        more = ["--set", f"threat_model.concentration={inequality}"]
        assert harness("run", "own_model", *outputs(project, bumps(4000, 2)), *more).exit_code == 0
        found += project.rows()
    assert found[0]["certified"] + 0.015 < found[1]["certified"] < found[1]["attacked"]


def test_a_logit_that_decides_nothing_earns_no_rank_on_logits():
    x, _ = bumps(600, 0)
    logits = (x[:, :3] + x[:, 3:]).double()

    def follows(logits):
        return logits_follow_from_predictions(Outputs(x.double(), logits.argmax(1), x, logits))

    assert follows(logits) and follows(logits + 1e6 * x[:, :1])
    assert not follows(logits - torch.tensor([0, 0, 100])), "a class that is never predicted"
    assert not follows(logits * torch.tensor([1, 1, 1e6])), "one that drowns the others"
    assert not follows(torch.eye(3)[logits.argmax(1)].double())


def test_narrower_critics_count_only_if_stable_and_are_paid_for(shifted):
    def bound(more=""):
        threat = f"kind: unlabeled_target, critics: {{count: 3, epochs: 10, tilts: false{more}}}"
        assert shifted.run("{kind: erm}", threat=threat).exit_code == 0
        [row] = shifted.rows()
        return row["certified"], row["witness"]

    plain, own = bound()
    _, paid = bound(", narrower: [2, 3, 4], stability: 1, lr: [3, 30]")
    ratio = (math.log(4 / 0.001) / math.log(1 / 0.001)) ** 0.5
    assert "components" not in paid
    assert paid["concentration"] == pytest.approx(ratio * own["concentration"])
    tighter, chosen = bound(", narrower: [2, 3, 4], stability: 0.01")
    assert tighter > plain and chosen["components"] in (2, 3, 4)


def test_stability_is_the_peak_over_the_path_to_it():
    agreements = torch.tensor([[0.2, 0.5, 0.9, 0.1], [0.4, 0.2, 0.8, 0.8]])
    assert _stability(agreements[:1]) == pytest.approx(1)
    assert _stability(agreements) == pytest.approx(0.8 / 1.2)
