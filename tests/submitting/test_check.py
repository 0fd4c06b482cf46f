"""`harness new-method` and `harness check`."""

import shutil

import pytest

from harness import Method, RadiusThreat, check_plugin
from harness.audit.per_example import calibration
from harness.contracts.threat import ThreatModel
from harness.submitting import check_settings
from harness.submitting.check_settings import SettingsSearch
from harness.utils.plugins import load_installed
from support import built_in_methods, harness

load_installed()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def every_other(suites):
    suites = list(suites)
    return iter(suites[1::2] or suites)


@pytest.mark.parametrize("kind", [method.kind for method in built_in_methods()])
def test_every_built_in_method_conforms(kind, monkeypatch):
    monkeypatch.setattr(calibration, "SECONDS", 0.3)
    monkeypatch.setattr(calibration, "FEWEST_AT_THE_BOUNDARY", 0)
    monkeypatch.setattr(check_settings, "QUICK", 0)
    # Their own tests hold radii to brute force too.
    if any(issubclass(each, RadiusThreat) for each in Method.kinds[kind].declaration.certifies):
        every = SettingsSearch.runnable
        monkeypatch.setattr(SettingsSearch, "runnable", lambda *a, **k: every_other(every(*a, **k)))
    assert check_plugin(kind) == []


def test_a_new_method_needs_a_suite_to_start_from(project):
    result = harness("new-method", "mine", "--threat-model", "vnnlib")
    assert result.exit_code == 2 and "--extends" in result.stderr


@pytest.mark.parametrize("threat", sorted(ThreatModel.kinds.keys() - {"vnnlib"}))
def test_a_new_method_conforms_and_runs(threat, project):
    assert harness("new-method", "mine", "--threat-model", threat).exit_code == 0
    result = harness("check", "mine")
    assert result.exit_code == 0 and f"ok    mine  {threat}: audit" in result.stdout
    assert harness("run", "mine/suite.yaml", "--limit", 20).exit_code == 0
    assert {(row["method"], row["status"]) for row in project.rows()} == {("mine", "ok")}


@pytest.mark.parametrize(
    ("threat", "old", "new", "failure"),
    [
        ("label_flips", "second - 1)", "second)", "soundness: with the labels"),
        ("label_flips", '"""A vote among the nearest training examples."""', "", "no docstring"),
        (
            "label_flips",
            "votes(x).argmax(1)",
            "votes(x).argmax(1, True)",
            "shapes: predictions must",
        ),
        ("l2_ball", "stack(radii))", "stack(radii) * 1.002)", "soundness: test example"),
        ("l2_ball", "stack(radii))", "stack(radii).amin().expand(len(x)))", "batching: certify()"),
        (
            "l2_ball",
            "totals /",
            "(totals + __import__('time').time() % 1) /",
            "determinism: two runs",
        ),
        ("l2_ball", "def certify(", "def certified(", "has no certify()"),
        ("l2_ball", "    def fit(", "    k: int\n\n    def fit(", "example = "),
        (
            "interventions",
            "return self.weight, self.bias",
            "return -self.weight, self.bias",
            "affine()",
        ),
        (
            "causal_parents",
            "frozenset.intersection(*accepted)",
            "frozenset(others)",
            "audit: refuted",
        ),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, threat, old, new, failure):
    harness("new-method", "mine", "--threat-model", threat)
    source = tmp_path / "mine" / "mine.py"
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    failures = check_plugin(source)
    assert any(failure in each and "To fix it: " in each for each in failures), failures


def test_check_exits_with_1_on_a_failure(tmp_path):
    (tmp_path / "p.py").write_text(
        "from harness import *\n@register('p')\nclass P(Method):\n def fit(self, train): ..."
    )
    result = harness("check", "p.py")
    assert result.exit_code == 1 and "fit() must return a harness.Model" in result.stdout


def test_a_package_is_a_plugin(tmp_path, project):
    harness("new-method", "mine", "--threat-model", "label_flips")
    (tmp_path / "pack").mkdir()
    shutil.copy("mine/mine.py", "pack/inner.py")
    (tmp_path / "pack" / "__init__.py").write_text("from . import inner")
    assert project.run("{kind: mine}", plugins="[pack]").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new-method", "My-Method", "--threat-model", "l2_ball"], "module's name"),
        (["new-method", "../x", "--threat-model", "l2_ball"], "module's name"),
        (["new-method", "erm", "--threat-model", "l2_ball"], "already"),
        (["new-method", "random", "--threat-model", "l2_ball"], "already"),
        (["new-method", "mine", "--threat-model", "l2"], "l2_ball"),
        (["new-method", "taken", "--threat-model", "l2_ball"], "exists already"),
        (["check", "absent.py"], "there is no file"),
        (["check", "knn_vot"], "Did you mean 'knn_vote'"),
        (["check", "taken/empty.py"], "registers no method"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "empty.py").write_text("x = 1")
    result = harness(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert (tmp_path / "taken" / "empty.py").exists()
