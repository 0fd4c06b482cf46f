"""`harness report`, and suites with several threat models."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import harness as library
from harness.audit.per_example.examples import row_weights
from harness.results.store import open_results
from support import blobs, harness

COUNTING = """
    from pathlib import Path

    @register("counted")
    class Counted(Erm):
        def fit(self, train):
            with Path(__file__).with_name("fits").open("a") as file:
                file.write(".")
            return super().fit(train)
    """


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(
        "harness.reporting.suite.AUDIT", {"examples": 2, "refits": 30, "queries": 50}
    )


def kinds(out):
    return {results.board.threat.config["kind"]: results for results in open_results(out)}


def test_threat_models_share_one_fit_and_say_what_they_leave_out(grouped):
    threats = "[{kind: subpopulation_hull}, {kind: latent_shift}, {kind: l2_ball, budgets: [1]}]"
    methods = "{kind: counted}", "{kind: erm, under: [latent_shift]}"
    result = grouped.run(*methods, threat_model=threats, plugins=grouped.plugin(COUNTING))
    assert result.exit_code == 0 and "Left out l2_ball: the test inputs run from" in result.stderr
    rows = {kind: len(results.records) for kind, results in kinds(grouped.out).items()}
    assert rows == {"latent_shift": 2, "subpopulation_hull": 1}
    assert (grouped.folder / "fits").read_text() == "."
    assert grouped.rerun("--dry-run").stdout.count(": cached") == 3
    assert grouped.rerun("--set", "methods.1.under=[latent]").exit_code == 2
    assert grouped.rerun("--set", "threat_model.1.budget=1").exit_code == 2


def test_a_report_on_a_table_with_gaps(project, quick):
    x, y = blobs(120, n_classes=2, d=2)
    frame = pd.DataFrame({"<i>a": x[:, 0], "b": x[:, 1], "site": np.arange(120) % 2, "y": y})
    frame.mask((frame.index == 3)[:, None] & (frame.columns == "b"), "?").to_csv(
        project.folder / "t.csv", index=False
    )
    command = ["report", project.folder / "t.csv", "--label", "y", "--group", "site"]
    command += ["--model", "sklearn.linear_model.RidgeClassifier", "--arg", "alpha=2"]
    command += ["--data", "missing=?", "--out", project.out, "--threats", "all", "--wrappers"]
    assert harness(*command).exit_code == 0
    boards, page = kinds(project.out), (project.out / "site/report.html").read_text("utf-8")
    assert boards.keys() == {
        "label_flips",
        "poisoning",
        "l2_ball",
        "linf_ball",
        "subpopulation_hull",
        "latent_shift",
    }
    assert boards["latent_shift"].records[0].summary.points[0].certified > 0.5
    assert [r.method for r in boards["label_flips"].records] == ["estimator", "dpa"]
    assert "impute" not in page and "<i>" not in page and page.count("An option, if you") == 2
    assert "RidgeClassifier(alpha=2)" in page and "settings that only you can give" in page
    suite = project.out / "suite.yaml"
    again = harness("run", suite, "--out", project.out)
    assert again.exit_code == 0 and again.stderr.count(" 0 to run") == 6
    suite.write_text(suite.read_text("utf-8") + "seed: 1\n", "utf-8")
    assert "has been edited" in harness(*command).stderr


@pytest.mark.parametrize("kind", ["estimator", "module"])
def test_a_report_on_a_fitted_model_from_python(project, quick, kind):
    model = LogisticRegression().fit(project.arrays["x_train"], project.arrays["y_train"])
    expected = model.predict(project.arrays["x_test"]).tolist()
    if kind == "module":
        weights = {"weight": model.coef_, "bias": model.intercept_}
        (model := nn.Linear(5, 3)).load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
    written = library.report(project.folder / "data.npz", model, project.out, wrappers=True)
    page = written.read_text("utf-8")
    ball = kinds(project.out)["l2_ball"]
    assert ball.store.examples(ball.records[0].key)["prediction"].tolist() == expected
    assert any(record.summary.points[0].certified for record in ball.records)
    assert page.count("the model is fitted already") == 2 and "never saw the test examples" in page


def test_witnesses_point_at_a_planted_label_error(project):
    arrays = project.arrays
    arrays["x_train"][7], arrays["y_train"][7] = arrays["x_test"][0], (arrays["y_test"][0] + 1) % 3
    project.save()
    assert project.run("{kind: knn_vote, k: 1}", audit="{examples: 12}").exit_code == 0
    tables = {each.title: each.table for each in project.results().records[0].summary.examples}
    assert len(tables["The least robust test examples"].rows) == 10
    assert "7" in [row[0] for row in tables["Training rows behind wrong answers"].rows]
    assert "7" not in [row[0] for row in tables["Training rows that break right answers"].rows]
    assert "Training rows behind wrong answers" in project.row_pages()


def test_each_witness_shares_one_unit_of_weight():
    witnesses = [{"rows": rows, "prediction": 1} for rows in ([3, 4], [3], [5], [6])]
    table = pd.DataFrame(
        {"label": [0, 0, 1, 2], "prediction": 0, "witness": map(json.dumps, witnesses)}
    )
    assert row_weights(table, lambda witness: witness["rows"]) == ({3: 1.5, 4: 0.5}, {5: 1, 6: 1})


def test_a_row_s_command_keeps_paths_brackets_and_the_other_rows(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "v 2").mkdir()
    x, y = blobs(60)
    pd.DataFrame({"km/h": x[:, 0], "h": x[:, 1], "y": y}).to_csv("v 2/d.csv", index=False)
    flags = ["--set", "dataset.path=v 2/d.csv", "--set", "dataset.inputs=[km/h]"]
    table = "{kind: table, path: d.csv, label: y}"
    project.run("{kind: exact_ridge}", "{kind: knn_vote, k: 5}", dataset=table, flags=flags)
    before = project.results().records
    result = harness(*shlex.split(before[1].provenance["command"])[1:])
    assert "0 to run, 1 cached" in result.stderr and project.results().records == before


def test_the_version_and_a_console_without_greek(halfspace):
    assert harness("--version").stdout.startswith("harness 0.")
    halfspace.run(audit="{examples: 0}")
    command = [sys.executable, "-m", "harness", "results", halfspace.out]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONIOENCODING", "cp1252")
        assert b"2 ball on" in subprocess.run(command, capture_output=True, check=True).stdout


def test_the_train_weighted_mean_stands_beside_the_plain_one(grouped):
    assert grouped.run().exit_code == 0
    right = np.array([row["prediction"] == row["label"] for row in grouped.rows("--examples")])
    [figures] = grouped.figures()
    weighted = right.reshape(4, -1).mean(1) @ np.array([380, 40, 40, 380]) / 840
    assert figures["Train-weighted accuracy"] == pytest.approx(weighted)
    assert (
        figures["Clean accuracy"] == pytest.approx(right.mean()) and weighted > right.mean() + 0.1
    )
