"""Bad input gets one message with the file, the line and a fix, and leaves results untouched."""

import numpy as np
import pytest

from support import harness

RIDGE = "{kind: exact_ridge}"


def assert_refused(result, *parts):
    [message] = [line for line in result.stderr.splitlines() if " to run, " not in line]
    assert result.exit_code == 2 and message.startswith("error: ") and len(message) < 420
    for part in parts:
        assert part in message


@pytest.fixture
def finished(project):
    project.run()
    before = project.snapshot()
    yield project
    assert project.snapshot() == before


@pytest.mark.parametrize(
    ("method", "line", "hint"),
    [
        ("{kind: exact_rigde}", 7, "unknown method 'exact_rigde'. Did you mean 'exact_ridge'?"),
        ("kind: smoothed_ridge\n    raduis: kl", 8, "Did you mean 'radius'?"),
        ("kind: smoothed_ridge\n    q: 1.5", 8, "q: 1.5 is not allowed: should be less than 1"),
        ("kind: smoothed_ridge\n    q: 0.7", 8, "With 3 classes, keep it below 0.6667"),
        ("kind: smoothed_ridge\n    grid:\n      q:\n      - 0.1\n      - 0", 11, "greater than 0"),
        (
            "kind: smoothed_ridge\n    grid:\n      q:\n      - 0.9\n      - 0.1",
            10,
            "keep it below",
        ),
        ("{kind: exact_ridge, l2: .nan}", 7, "finite"),
        ("{kind: exact_ridge, l2: true}", 7, "l2: true is not allowed"),
        ("{kind: exact_ridge, gird: {l2: [1]}}", 7, "Did you mean 'grid'?"),
        ("{kind: exact_ridge, l2: 1, grid: {l2: [2]}}", 7, "Keep one"),
        ("{kind: exact_ridge, grid: {l2: []}}", 7, "at least 1"),
        ("{kind: exact_ridge, grid: {l2: 3}}", 7, "valid list"),
        (f"{{kind: smoothed_ridge, grid: {{l2: {[1] * 101}, q: {[0.1] * 101}}}}}", 7, "10,000"),
        ("{kind: knn_vote}", 7, "'k' is missing"),
        ("{kind: knn_vote, k: 61}", 7, "more than the 60 examples"),
        ("{kind: partition_vote, parts: 9, base: {kind: knn_vote, k: 7}}", 7, "the 6 examples"),
        ("kind: partition_vote\n    parts: 2\n    base: {kind: small_cn}", 9, "'small_cnn'?"),
        ("{kind: small_cnn}", 7, "needs images"),
        ("{kind: partition_vote, parts: 2, base: {kind: exact_ridge, grid: {}}}", 7, "outermost"),
        ("{kind: exact_ridge, audit: {examples: 0}}", 7, "listed twice"),
        ("exact_ridge", 7, "{kind: exact_ridge}"),
        ("{l2: 1}", 7, "kind: NAME"),
        ("{kind: exact_ridge, l2: 1, l2: 2}", 7, "duplicate key"),
        ("kind: exact_ridge\n\tl2: 1", 8, "spaces only"),
    ],
)
def test_bad_method(finished, method, line, hint):
    assert_refused(finished.run(RIDGE, method), f"suite.yaml:{line}: ", hint)


@pytest.mark.parametrize(
    ("keys", "line", "hint"),
    [
        ({"seeeds": [1]}, 5, "Did you mean 'seeds'?"),
        ({"seed": 1, "seeds": [1]}, 6, "Keep one"),
        ({"dataset": "{kind: cifar}"}, 2, "Did you mean 'cifar10'?"),
        ({"dataset": "{kind: arrays, path: dta.npz}"}, 2, "dta.npz. Did you mean 'data.npz'?"),
        ({"dataset": "{kind: arrays, path: suite.yaml}"}, 2, "numpy.savez"),
        ({"dataset": "{kind: digits, classes: [1, 17]}"}, 2, "no class '17'"),
        ({"dataset": "{kind: digits, classes: [1, 1]}"}, 2, "twice"),
        ({"dataset": "{kind: digits, holdout: 5000}"}, 2, "Hold out fewer"),
        ({"dataset": "{kind: dogfish}"}, 2, "dogfish_900_300_inception_features_train.npz"),
        ({"threat_model": "{kind: label_flip, budgets: [0]}"}, 3, "'label_flips'?"),
        ({"threat_model": "{kind: label_flips, budgets: [-1]}"}, 3, "greater than or equal to 0"),
        ({"threat_model": "{kind: label_flips, budgets: [0.5]}"}, 3, "integer"),
        ({"threat_model": "{kind: label_flips, budgets: [0, 1,000]}"}, 3, "not 1,000"),
        ({"examples": f"{{every: {10**20}}}"}, 5, "less than"),
        ({"audit": "200"}, 4, "mapping"),
        ({"features": "[{kind: normalise}]"}, 5, "'normalize'?"),
        ({"features": "[{kind: pca, components: 6}]"}, 5, "5 components at most"),
        ({"features": "[{kind: pretrained, model: .}]"}, 5, "needs images"),
        ({"plugins": "[absent.py]"}, 5, "there is no file"),
    ],
)
def test_bad_suite(finished, keys, line, hint):
    assert_refused(finished.run(**keys), f"suite.yaml:{line}: ", hint)


@pytest.mark.parametrize(
    ("arrays", "hint"),
    [
        (
            {"x_train": np.where(np.eye(60, 5, -7), np.nan, 1)},
            "x_train has NaN or infinite values in 5 of its rows, first in row 7",
        ),
        ({"x_test": np.full((12, 5), np.inf)}, "x_test has NaN"),
        ({"y_train": np.zeros(59)}, "y_train has shape (59,), but x_train has 60 rows"),
        ({"y_test": np.eye(12)}, "one value per row"),
        ({"x_test": np.zeros((12, 4))}, "training rows have (5,)"),
        ({"x_test": np.zeros((0, 5))}, "x_test is empty"),
        ({"y_test": None}, "it holds x_train, y_train, x_test"),
        ({"y_test": np.full(12, 0.5)}, "y_test has 0.5 in row 0"),
        ({"y_test": np.full(12, -1)}, "y_test has -1 in row 0"),
        ({"y_test": np.full(12, 10**9)}, "99,999"),
        ({"y_test": np.full(12, "cat")}, "both be text"),
        ({"y_train": np.full(60, "cat"), "y_test": np.full(12, "Cat")}, "both 'Cat' and 'cat'"),
        ({"y_test": np.zeros(12, "datetime64[D]")}, "whole numbers or text"),
        ({"y_test": np.full(12, None)}, "cannot be read"),
        ({"x_test": np.full((12, 5), "1")}, "Convert them to numbers"),
        ({"y_train": np.zeros(60), "y_test": np.zeros(12)}, "one class only"),
    ],
)
def test_bad_arrays(finished, arrays, hint):
    finished.save(**arrays)
    assert_refused(finished.rerun(), "suite.yaml:2: ", hint)


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("def broken(:", "plugin.py:6 does not load (SyntaxError"),
        ("\nimport absent_module", "plugin.py:7 does not load (ModuleNotFoundError"),
        ("@register('knn_vote')\nclass Mine(KnnVote): ...", "exists already"),
        ("@register('mine')\nclass Mine(Method): ...", "define fit()"),
        ("@register('mine')\nclass Mine(KnnVote):\n    grid: int = 1", "Rename"),
        ("register('mine', uses=['group_label'])", "'group_labels'?"),
        ("register('mine', certifies=['label_flips'])", "take classes"),
        ("@register('mine', uses=['group_labels'])\nclass Mine(ExactRidge): ...", "has none"),
    ],
)
def test_bad_plugin(finished, source, hint):
    assert_refused(finished.run("{kind: mine}", plugins=finished.plugin(source)), hint)


@pytest.mark.parametrize(
    ("content", "hint"),
    [(b"", "not a suite"), (b"- 1", "not a suite"), (b"name: caf\xe9\n", "UTF-8")],
)
def test_bad_file(finished, content, hint):
    finished.suite.write_bytes(content)
    assert_refused(finished.rerun(), "suite.yaml", hint)


def test_bad_arguments(finished, monkeypatch):
    assert_refused(harness("run", "quickstrat"), "Did you mean 'quickstart'?")
    assert_refused(finished.rerun("--device", "cuda:99"), "auto, cpu")
    assert_refused(finished.rerun("--out", finished.suite / "below"), "Choose another --out")
    assert_refused(harness("results", finished.folder), "holds no results")
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(finished.suite))
    assert_refused(finished.rerun(), "Choose another HARNESS_CACHE_DIR")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_saved_on_windows_is_the_same_suite(project, encoding):
    project.run()
    project.suite.write_bytes(project.suite.read_text().replace("\n", "\r\n").encode(encoding))
    assert "0 to run, 1 cached" in project.rerun().stderr


def test_options_without_an_effect_are_refused(project):
    project.write("{kind: exact_ridge}", "{kind: knn_vote, k: 3}")
    listed = project.rerun("--dry-run", "--only", 2).stdout
    assert "knn_vote" in listed and "exact_ridge" not in listed
    report = "report", project.folder / "data.npz", "--out", project.out
    for result, cause in [
        (project.rerun("--dry-run", "--only", 3), "no such row"),
        (project.rerun("--dry-run", "--download-only"), "downloads nothing"),
        (project.rerun("--gpus-per-task", 0.5), "is for a cluster"),
        (harness("results", "--ranking", "--examples"), "different tables"),
        (harness(*report, "--model", "{kind: exact_ridge}", "--arg", "l2=1"), "--arg is for"),
    ]:
        assert result.exit_code == 2 and cause in result.stderr
    pytest.importorskip("pyautoattack")
    ball = "{kind: linf_ball, budgets: [0.1], range: null}"
    result = project.run(threat_model=ball, attacks="[{kind: autoattack, parts: [apgd-t]}]")
    assert result.exit_code == 2 and "needs four classes" in result.stderr


def test_a_baseline_that_refuses_poisoned_data_does_not_fail(project):
    x = project.arrays["x_train"][:, :1]
    project.save(x_train=x, x_test=project.arrays["x_test"][:, :1])
    threat, audit = "{kind: poisoning, budgets: [0, 1]}", "{examples: 5, refits: 1000}"
    assert project.run("{kind: knn_vote, k: 3}", threat_model=threat, audit=audit).exit_code == 0
