"""`harness check` catches a planted mistake of each kind, and passes the same method without it."""

import re
from pathlib import Path

import pytest

from harness import ContractError, Method, check_plugin
from harness.audit.per_example import calibration
from harness.submitting import check_settings
from harness.submitting.conformance import method_failures, outcomes
from harness.submitting.problems import Problems
from harness.utils.plugins import load_file, load_installed
from support import ROOT, harness

load_installed()
PLANTED = Path(__file__).with_name("planted.py")


@pytest.fixture(autouse=True)
def however_slow_the_machine(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(check_settings, "QUICK", 60)
    monkeypatch.setattr(calibration, "SECONDS", 600)
    monkeypatch.setattr(calibration, "MOST_RUNS", 300)


@pytest.fixture(autouse=True)
def fewer_refits(request, monkeypatch, however_slow_the_machine):
    if "label_noise" in request.node.name:
        monkeypatch.setattr(calibration, "MOST_RUNS", 30)


def failures(kind, **settings):
    load_file(PLANTED)
    method = Method.kinds[kind]
    return " ".join(map(str, method_failures(method, settings, method.declaration.certifies[0])))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("planted_vote", {}),
        ("planted_vote", {"factor": 0.002, "k": 1400}),  # 0 on all but the largest problem
        ("planted_vote", {"basis": "probabilistic"}),
        ("planted_means", {}),
        ("planted_gaussian", {}),
        ("planted_label_noise", {}),
    ],
    ids=str,
)
def test_a_sound_method_passes(kind, settings, monkeypatch):
    monkeypatch.setattr(calibration, "MOST_RUNS", min(calibration.MOST_RUNS // 3, 100))
    assert failures(kind, **settings) == ""


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("planted_vote", {"factor": 1.04}, "soundness: with the labels counted"),
        ("planted_vote", {"extra_above": 10}, "soundness: with the labels counted"),
        ("planted_vote", {"factor": 0.0}, "nothing was put to a test"),
        ("planted_vote", {"need": 20}, "it abstains"),
        ("planted_vote", {"need": 20, "basis": "probabilistic"}, "the deterministic rule"),
        ("planted_means", {"mistake": "runner-up only"}, "soundness: test example"),
        ("planted_means", {"mistake": "2% in many dimensions"}, "soundness: test example"),
    ],
    ids=str,
)
def test_a_mistake_is_caught(kind, settings, message):
    assert message in failures(kind, **settings)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("planted_gaussian", {"factor": 1.05}, "wrong too often"),
        ("planted_gaussian", {"mistake": "estimate"}, "ignores train.alpha"),
        ("planted_gaussian", {"mistake": "estimate once sure"}, "wrong too often"),
        ("planted_gaussian", {"mistake": "reuse"}, "wrong too often"),
        ("planted_gaussian", {"mistake": "optional stopping"}, "wrong too often"),
        ("planted_gaussian", {"mistake": "fixed alpha"}, "ignores train.alpha"),
        ("planted_gaussian", {"mistake": "fixed seed"}, "ignore train.noise_seed"),
        ("planted_gaussian", {"mistake": "guess"}, "broken contract: predict() guesses"),
        ("planted_label_noise", {"factor": 3.0}, "wrong too often"),
        ("planted_label_noise", {"mistake": "fixed alpha"}, "ignores train.alpha"),
        ("planted_label_noise", {"mistake": "estimate"}, "ignores train.alpha"),
        ("planted_label_noise", {"mistake": "fixed seed"}, "ignore train.noise_seed"),
    ],
    ids=str,
)
def test_wrong_statistics_are_caught(kind, settings, message):
    load_file(PLANTED)
    method = Method.kinds[kind]
    offered = method.declaration.certifies[0].check_suites()
    problems = Problems(method, offered, settings, thorough=False)
    with pytest.raises(ContractError, match=re.escape(message)):
        problems.checks.calibration(problems)


def test_a_setting_that_cannot_run_hides_no_other():
    assert "soundness" in failures("planted_vote", factor=2.0, no_such_setting=1)


def plugin(source):
    Path("plugin.py").write_text(source, encoding="utf-8")
    return "plugin.py"


@pytest.mark.parametrize(
    ("base", "threat", "hook", "settings"),
    [
        ("players.minimax.MinimaxPlayer", "OnlineHull", "regret_bound", ""),
        ("decoders.guarded.GuardedDecoder", "PhraseEmission", "log_ratio", ""),
        ("decoders.guarded.GuardedDecoder", "PhraseEmission", "log_ratio", "budget: float = 100"),
    ],
)
def test_a_procedure_s_bound_that_is_5_percent_too_low(base, threat, hook, settings):
    module, name = base.rsplit(".", 1)
    source = f"""
from harness import register
from harness.methods.{module} import {name}
from harness.threat_models import {threat}
@register("low", certifies=[{threat}])
class Low({name}):
    "Claims too much."
    {settings}
    def {hook}(self, *given):
        return (bound := super().{hook}(*given)) and 0.95 * bound
"""
    assert "audit: refuted" in " ".join(check_plugin(plugin(source)))


def test_a_threat_model_alone_is_checked_against_a_baseline():
    source = (ROOT / "examples" / "deletions" / "deletions.py").read_text(encoding="utf-8")
    source = source[: source.index("@register")]
    found = list(outcomes(plugin(source)))
    assert "deletions against" in found[0].method and not any(each.fault for each in found)
    disconnected = source.replace("return train.subset(kept), x", "return train, x")
    assert "nothing was put to a test" in " ".join(check_plugin(plugin(disconnected)))


@pytest.mark.parametrize(("witness", "passes"), [("target.x * 0 + 1", True), ("'text'", False)])
def test_an_attack_alone_is_checked_against_a_baseline(witness, passes):
    source = f"""
from harness import Attack
from harness.threat_models import L2Ball
class Brighten(Attack, kind="brighten"):
    against = (L2Ball,)
    def propose(self, target):
        yield {witness}
"""
    assert (check_plugin(plugin(source)) == []) == passes


def test_a_check_that_tests_nothing_says_so():
    assert (
        "skip  minimax_player  online_hull: soundness" in harness("check", "minimax_player").stdout
    )


@pytest.mark.parametrize("level", ["2 * alpha", "0.05"])
def test_a_parent_finder_at_the_wrong_level(level):
    harness("new-method", "mine", "--threat-model", "causal_parents")
    source = Path("mine/mine.py").read_text(encoding="utf-8")
    wrong = plugin(source.replace(".pvalue > alpha", f".pvalue > {level}"))
    assert "audit: refuted" in " ".join(check_plugin(wrong))


def test_affine_weights_that_are_5_percent_off():
    harness("new-method", "mine", "--threat-model", "latent_shift")
    source = Path("mine/mine.py").read_text(encoding="utf-8")
    wrong = source.replace("return self.weight, self.bias", "return self.weight, 1.05 * self.bias")
    assert "affine()" in " ".join(check_plugin(plugin(wrong)))


def test_affine_weights_that_hold_only_near_the_data():
    harness("new-method", "mine", "--threat-model", "latent_shift")
    source = Path("mine/mine.py").read_text(encoding="utf-8")
    wrong = source.replace("self.scores(x).argmax(1)", "self.scores(x.clamp(-3, 3)).argmax(1)")
    assert "affine()" in " ".join(check_plugin(plugin(wrong)))
