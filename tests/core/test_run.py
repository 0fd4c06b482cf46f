import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from harness.methods.votes.knn_vote import KnnVote
from harness.utils import plugins
from support import Project, harness

COUNTING = """
@register("counting", certifies=[LabelFlips])
class Counting(ExactRidge):
    def prepare(self, inputs):
        assert not hasattr(inputs, "y")
        print("prepare", file=open({log!r}, "a"))
        return super().prepare(inputs)

    def fit(self, train):
        print("fit", file=open({log!r}, "a"))
        return super().fit(train)
"""


def test_results_have_the_documented_keys(project):
    result = project.run(
        "{kind: smoothed_ridge, grid: {q: [0.1, 0.2], l2: [1e-3, 5]}}",
        seeds=[0, 1],
        audit="{examples: 1}",
    )
    assert result.exit_code == 0 and (project.out / "site" / "index.html").exists()
    rows = project.rows()
    assert len(rows) == 4 * 2 * 3
    assert rows[0]["params"] == {"l2": 0.001, "q": 0.1, "radius": "tight"}
    assert rows[0].keys() >= {
        *("suite", "method", "params", "seed", "status", "metric", "higher_is_better", "budget"),
        *("n", "certified", "n_audited", "certified_audited", "attacked", "tightness"),
    }
    assert all(row["certified_audited"] <= row["attacked"] for row in rows)
    examples = project.rows("--examples", seed=0, params=rows[0]["params"])
    safe = [e["label"] == e["prediction"] and e["certified_radius"] >= 2 for e in examples]
    assert np.mean(safe) == rows[1]["certified"]
    assert sum(e["attacked_radius"] is not None for e in examples) == 1


def test_a_rerun_does_only_what_is_new(project):
    log = project.folder / "log"
    listed = project.plugin(COUNTING.format(log=str(log)))

    def work(*methods, **keys):
        log.write_text("")
        result = project.run(*methods, plugins=listed, **keys)
        return result.stderr.splitlines()[0].removeprefix("demo: "), set(log.read_text().split())

    knn, counting = "{kind: knn_vote, k: 5}", "{kind: counting}"
    assert work(counting) == ("1 to run, 0 cached", {"prepare", "fit"})
    before = project.rows()
    assert work(counting) == ("0 to run, 1 cached", set())
    assert project.rows() == before
    assert work(knn, counting) == ("1 to run, 1 cached", set())
    assert work("{l2: 1, kind: counting}", knn, knn) == ("0 to run, 2 cached", set())
    assert work(counting, threat_model="{kind: label_flips, budgets: [7, 1]}") == (
        "0 to run, 1 cached",
        set(),
    )
    assert [row["budget"] for row in project.rows()] == [1, 7]
    assert work(counting, audit="{examples: 2}") == ("1 to run, 0 cached", {"fit"})
    assert work(counting, seeds=[0, 1]) == ("1 to run, 1 cached", {"prepare", "fit"})
    assert work(counting, features="[{kind: normalize}]") == (
        "1 to run, 0 cached",
        {"prepare", "fit"},
    )

    project.save(y_train=np.roll(project.arrays["y_train"], 1))
    assert work(counting) == ("1 to run, 0 cached", {"fit"})
    project.plugin(COUNTING.format(log=str(log)) + "# a comment\n")
    assert work(counting) == ("0 to run, 1 cached", set())
    project.plugin(COUNTING.format(log=str(log)) + "FIXED = True\n")
    assert work(counting) == ("1 to run, 0 cached", {"prepare", "fit"})


def test_a_moved_folder_is_still_cached(project, tmp_path_factory):
    project.run()
    moved = tmp_path_factory.mktemp("élan vital") / "copy"
    shutil.copytree(project.folder, moved)
    assert "0 to run" in Project(moved).rerun().stderr


def test_failures_and_damaged_records_are_run_again(project):
    listed = project.plugin(f"""
        @register("mine")
        class Mine(ExactRidge):
            def fit(self, train):
                open({str(project.folder / "licence")!r}).close()
                return super().fit(train)
    """)
    assert project.run("{kind: mine}", plugins=listed).exit_code == 1
    (project.folder / "licence").touch()
    assert project.rerun().exit_code == 0
    rows = project.rows()
    for pattern in ("*.parquet", "?" * 32 + ".json"):
        [path] = project.out.rglob(pattern)
        path.write_bytes(path.read_bytes()[:50])
        assert "damaged" in harness("results", project.out, "--examples").stderr
        assert "1 to run" in project.rerun().stderr
        assert project.rows() == rows


def test_an_interrupted_run_keeps_what_finished(project, monkeypatch):
    def interrupted(method, train):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(KnnVote, "fit", interrupted)
        assert project.run("{kind: exact_ridge}", "{kind: knn_vote, k: 5}").exit_code != 0
    assert {row["method"] for row in project.rows()} == {"exact_ridge"}
    assert "1 to run, 1 cached" in project.rerun().stderr


def test_test_labels_reach_no_prediction(project):
    def outputs():
        project.run("{kind: exact_ridge}", "{kind: partition_vote, parts: 5}")
        return [{**row, "label": None} for row in project.rows("--examples")]

    before = outputs()
    project.save(y_test=np.roll(project.arrays["y_test"], 1))
    assert outputs() == before


def test_choosing_test_examples(project):
    def indices(**options):
        project.run(**options)
        return [row["index"] for row in project.rows("--examples")]

    assert indices(examples="{every: 3, first: 3}") == [0, 3, 6]
    few, more = indices(flags=["--limit", 3]), indices(flags=["--limit", 6], seed=5)
    assert len(few) == 3 and few != [0, 1, 2] and set(few) < set(more)
    assert indices(flags=["--limit", 99]) == list(range(12))


def test_a_method_gets_only_what_it_declares(project):
    listed = project.plugin("""
        @register("plain")
        class Plain(ExactRidge):
            def fit(self, train):
                assert train.group is None and train.x.shape[1] == 2
                return super().fit(train)

        @register("needy", uses=["group_labels", "raw_inputs"])
        class Needy(ExactRidge):
            def fit(self, train):
                assert len(train.group) == len(train.x) and train.x.shape[1] == 5
                return super().fit(train)
    """)
    project.save(group_train=np.arange(60) % 2, group_test=np.arange(12) % 2)
    methods = ["{kind: plain}", "{kind: partition_vote, parts: 2, base: {kind: needy}}"]
    result = project.run(*methods, plugins=listed, features="[{kind: pca, components: 2}]")
    assert result.exit_code == 0, result.stdout
    assert project.rows(method="plain")[0]["certified"] is None, "it declares no certificate"


def test_a_broken_installed_plugin_is_skipped(monkeypatch, capsys):
    loaded = []
    entries = [
        SimpleNamespace(name="broken", load=lambda: 1 / 0),
        SimpleNamespace(name="fine", load=lambda: loaded.append("fine")),
    ]
    monkeypatch.setattr(plugins, "entry_points", lambda group: entries)
    plugins.load_installed.__wrapped__()
    assert loaded == ["fine"] and "skipped the plugin 'broken'" in capsys.readouterr().err


def test_a_newer_format_is_refused(project):
    project.run()
    path = project.out / "records" / "demo" / "board.json"
    path.write_text(json.dumps({"format_version": 99}))
    result = harness("results", project.out)
    assert result.exit_code == 2 and "newer" in result.stderr


def test_list_names_every_family():
    listing = harness("list").stdout
    for name in ("label_flips", "smoothed_ridge", "cifar10", "pretrained", "quickstart"):
        assert name in listing


def test_help_and_results_do_not_import_torch(project):
    project.run()
    for arguments in (["--help"], ["results", str(project.out)]):
        command = [sys.executable, "-X", "importtime", "-m", "harness", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "typer" in imports and "torch" not in imports


@pytest.mark.gpu
def test_cuda_gives_the_radii_of_the_cpu(tmp_path_factory, monkeypatch):
    radii = []
    for device in ("cpu", "cuda"):
        project = Project(tmp_path_factory.mktemp(device))
        monkeypatch.setenv("HARNESS_CACHE_DIR", str(project.folder / "cache"))
        result = project.run(
            "{kind: exact_ridge}",
            "{kind: smoothed_ridge}",
            "{kind: knn_vote, k: 9}",
            "{kind: partition_vote, parts: 5}",
            "{kind: sampled_label_smoothing, samples: 50}",
            "{kind: logistic_regression}",
            flags=["--device", device],
        )
        assert result.exit_code == 0
        radii.append([row["certified_radius"] for row in project.rows("--examples")])
    assert radii[0] == radii[1]
