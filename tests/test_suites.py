"""The bundled suites and the manual's examples, run as written."""

import numpy as np
import pandas as pd
import pytest
import torch

from harness.networks.architectures import CifarResnet
from harness.suite.entries import read_suite
from harness.suite.file import SuiteFile, bundled_suites
from support import ROOT, blocks, harness


@pytest.mark.parametrize("name", bundled_suites())
def test_bundled_suites_are_valid(name):
    for file in SuiteFile.read(bundled_suites()[name]).by_threat():
        suite, datasets, entries = read_suite(file)
        assert suite.description and datasets and entries


def test_quickstart(project):
    assert harness("run", "quickstart", "--out", project.out, "--limit", 5).exit_code == 0
    for row in project.rows(budget=0):
        assert row["n_audited"] == 5
        assert row["tightness"] or row["method"] == "logistic_regression"


def test_the_plugin_in_the_manual(project):
    (project.folder / "nearest_mean.py").write_text(blocks("docs/plugins.md", "python")[0])
    project.suite.write_text(blocks("docs/plugins.md", "yaml")[0])
    assert project.rerun().exit_code == 0
    assert project.rows(method="partition_vote", budget=5)[0]["certified"] > 0.5


def test_the_suite_in_the_manual(project):
    np.savez(project.folder / "features.npz", **project.arrays)
    project.suite.write_text(blocks("docs/suites.md", "yaml")[0])
    assert project.rerun().exit_code == 0
    assert len(project.rows(budget=0)) == 4


def test_the_grouped_suites_in_the_manual(grouped):
    arrays = grouped.arrays
    columns = {"x": arrays["x_train"][:, 0], "site": arrays["group_train"] % 2}
    pd.DataFrame(columns | {"outcome": arrays["y_train"]}).to_csv(
        grouped.folder / "people.csv", index=False
    )
    for page in ("subpopulation_hull", "interventions"):
        grouped.suite.write_text(blocks(f"docs/{page}.md", "yaml")[0])
        assert grouped.rerun().exit_code == 0
    assert grouped.rows(method="ifm", budget=1)[0]["certified"] > 0.93
    assert grouped.rows(method="group_dro", budget=0)[0]["certified"] > 0.6


def test_the_l2_suite_in_the_manual_with_a_stand_in_checkpoint(project, real_data):
    real_data("cifar10")
    body, _ = CifarResnet(checkpoint="none").body((3, 32, 32), 10)
    weights = {f"1.{key}": value for key, value in body.state_dict().items()}
    torch.save({"state_dict": weights}, project.folder / "checkpoint.pth.tar")
    project.suite.write_text(blocks("docs/l2_ball.md", "yaml")[0])
    changes = ["methods.0.n=15", "methods.0.n0=2", "audit.examples=0"]
    result = project.rerun("--limit", 20, *(w for change in changes for w in ("--set", change)))
    assert result.exit_code == 0 and "at chance" in result.stdout and "Cohen" in result.stdout


def test_the_bounds_are_ordered_on_real_mnist(project, real_data):
    real_data("MNIST")
    network = "{kind: mlp, train: {kind: gaussian, epochs: 1}}"
    changes = [f"methods=[{{kind: gaussian_smoothing, sigma: 0.5, network: {network}, n: 2000}}]"]
    changes += ["methods.0.grid.bound=[lecuyer, li, cohen]", "audit={examples: 5, queries: 0}"]
    flags = [word for change in changes for word in ("--set", change)]
    assert harness("run", "mnist_l2", "--out", project.out, "--limit", 10, *flags).exit_code == 0
    lecuyer, li, cohen = (row["tightness"] for row in project.rows(budget=0.5))
    assert 0 < lecuyer < li < cohen < 1


def test_dogfish_on_two_cifar_classes(project, real_data, monkeypatch):
    """Birds and ships stand in for dogs and fish, in files laid out as the real ones are."""
    cifar = np.load(real_data("cifar10_dinov2s_112.npz"))
    for split, count in (("train", 1800), ("test", 600)):
        rows = np.flatnonzero(np.isin(cifar[f"y_{split}"], [2, 8]))[:count]
        np.savez(
            project.folder / f"dogfish_900_300_inception_features_{split}.npz",
            inception_features_val=cifar[f"x_{split}"][rows].astype(np.float32),
            labels=(cifar[f"y_{split}"][rows] == 8).astype(float),
        )
    monkeypatch.setenv("HARNESS_DATA_DIR", str(project.folder))
    assert harness("run", "dogfish_labelflip", "--out", project.out, "--limit", 10).exit_code == 0
    assert max(row["certified"] or 0 for row in project.rows(budget=200)) >= 0.8


def test_the_shifted_suites_in_the_manual(shifted):
    np.savez(shifted.folder / "features.npz", **shifted.arrays)
    for page in ("latent_shift", "unlabeled_target"):
        shifted.suite.write_text(blocks(f"docs/{page}.md", "yaml")[0])
        assert shifted.rerun().exit_code == 0
    assert shifted.rows(method="dare", budget=1)[0]["certified"] > 0.6
    assert shifted.rows(suite="my-shift")[0]["basis"] == "conditional"


def test_the_strategic_suite_in_the_manual(project):
    project.suite.write_text(blocks("docs/strategic_costs.md", "yaml")[0])
    assert project.rerun().exit_code == 0
    naive, minimax = (project.rows(method=m, budget=1)[0] for m in ("hinge", "minimax_hinge"))
    assert minimax["certified"] < naive["attacked"]


def test_the_phrase_suite_in_the_manual(project):
    project.suite.write_text(blocks("docs/phrase_emission.md", "yaml")[0])
    assert project.rerun().exit_code == 0
    plain = project.rows(method="plain_decoder", budget=6)[0]
    guarded = project.rows(method="guarded_decoder", budget=6)
    assert all(row["certified"] < plain["attacked"] for row in guarded) and len(guarded) == 2


def test_the_diagnostic_in_the_manual(project):
    project.suite.write_text(blocks("docs/opposing_signals.md", "yaml")[0])
    assert project.rerun().exit_code == 0
    assert [(row["status"], row["certified"]) for row in project.rows()] == [("ok", None)] * 3


def test_the_threat_model_in_the_manual_is_the_example_and_runs(project):
    example = ROOT / "examples" / "dead_input"
    source = blocks("docs/threat_models.md", "python")[0]
    assert (example / "dead_input.py").read_text(encoding="utf-8").endswith(source)
    project.suite.write_text((example / "suite.yaml").read_text() + "plugins: [dead_input.py]\n")
    (project.folder / "dead_input.py").write_text(source, encoding="utf-8")
    assert project.rerun().exit_code == 0
    rows = project.rows(method="knn_vote")
    assert len(rows) == 3 and all(0.8 < row["certified"] < row["attacked"] for row in rows)


def test_the_poisoning_linf_and_text_suites_in_the_manual(project):
    reviews = {"review": ["good film", "bad film"] * 40, "stars": [5, 1] * 40}
    pd.DataFrame(reviews).to_csv(project.folder / "reviews.csv", index=False)
    for page, number in {"poisoning": 0, "linf_ball": 0, "tables": 2}.items():
        project.suite.write_text(blocks(f"docs/{page}.md", "yaml")[number])
        assert project.rerun("--limit", 20, "--set", "audit.examples=2").exit_code == 0
    assert project.rows(method="dpa", budget=10)[0]["certified"] > 0.6
    assert project.rows(method="interval_bounds", budget=0.1)[0]["certified"] > 0.5
    assert project.rows(suite="my-reviews", budget=10)[0]["certified"] == 1
