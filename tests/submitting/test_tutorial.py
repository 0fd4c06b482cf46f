"""The tutorial as it is written, the Python API and the schema."""

import json
import shlex
import shutil
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from harness import load_results, run_suite
from harness.leaderboard.merge import merged
from harness.leaderboard.standings import standings
from harness.suite.file import SuiteFile, bundled_suites
from support import ROOT, blocks, harness


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(
        ROOT / "published/records/quickstart", tmp_path / "published/records/quickstart"
    )
    (install, *first), later = (block.splitlines() for block in blocks("docs/tutorial.md", "sh"))
    assert install.startswith("pip install") and len(first) == 3
    for command in first:
        assert harness(*shlex.split(command)[1:]).exit_code == 0
    [board] = merged([tmp_path / "published", tmp_path / "results"], {})
    [mine] = (row for row in standings(board) if row.first.method == "my_vote")
    assert mine.rank and len(board.records) > 5
    assert "my_vote" in (tmp_path / "site/boards/quickstart.html").read_text(encoding="utf-8")

    for command in later:  # each in its own process, as the last loads another copy of the plugin
        arguments = [sys.executable, "-m", "harness", *shlex.split(command)[1:]]
        subprocess.run(arguments, check=True, capture_output=True)
    assert set(json.loads((tmp_path / "verified.json").read_text()).values()) == {"recomputed"}
    exec(blocks("docs/tutorial.md", "python")[0])
    assert "my_vote" in capsys.readouterr().out


def test_an_installed_plugin_is_known_beside_a_broken_one(tmp_path, monkeypatch, project):
    """Laid out as pip leaves it, from the scaffold's own entry point."""
    monkeypatch.chdir(tmp_path)
    harness("new-method", "mine", "--threat-model", "label_flips")
    declared = tomllib.loads((tmp_path / "mine/pyproject.toml").read_text())["project"]
    (info := tmp_path / "mine/mine-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 0.1.0\n")
    points = {"broken": "broken"} | declared["entry-points"]["harness.plugins"]
    (info / "entry_points.txt").write_text(
        "[harness.plugins]\n" + "".join(f"{k} = {v}\n" for k, v in points.items())
    )
    (tmp_path / "mine/broken.py").write_text("raise SystemExit('no licence')")
    project.write("{kind: mine}", "{kind: exact_ridge}", plugins="[mine/mine.py]")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "mine"))
    result = subprocess.run(
        [sys.executable, "-m", "harness", "run", "suite.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "skipped the plugin 'broken' (no licence)" in result.stderr


def test_the_python_api(project):
    project.write()
    table = run_suite(project.suite, project.out, limit=6, overrides=["methods.0.l2=5"])
    assert table["budget"].tolist() == [0, 2, 5] and table["params"][0] == {"l2": 5}
    assert table["certified"].tolist() == [row["certified"] for row in project.rows()]
    assert (
        load_results(project.out).equals(table)
        and len(load_results(project.out, examples=True)) == 6
    )
    with pytest.raises(ValueError, match="unknown key 'l3'"):
        run_suite(project.suite, project.out, overrides=["methods.0.l3=5"])


def test_a_method_from_a_notebook_is_never_stale(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "cell", cell := type(sys)("cell"))
    project.write("{kind: constant}")
    for answer in (0, 1):
        exec(
            "from harness import *\nclass Answer(Model):\n"
            f" def predict(self, x): return x.new_full((len(x),), {answer})\n"
            "@register('constant')\nclass Constant(Method):\n"
            " def fit(self, train): return Answer()",
            vars(cell),
        )
        run_suite(project.suite, project.out)
        assert set(load_results(project.out, examples=True)["prediction"]) == {answer}


def test_extends(project):
    project.write(seeds=[1, 2])
    (own := project.folder / "own.yaml").write_text("extends: suite.yaml\nseed: 5")
    assert set(run_suite(own, project.out)["seed"]) == {5}
    for name, message in [
        ("own.yaml", "extends itself"),
        ("quikstart", "Did you mean 'quickstart'"),
    ]:
        own.write_text(f"name: x\nextends: {name}")
        with pytest.raises(ValueError, match=f"own.yaml:2: .*{message}"):
            run_suite(own, project.out)


def test_the_schema():
    schema = json.loads(harness("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in bundled_suites().values():
        validator.validate(SuiteFile.read(path).content)
    validator.validate(
        {"extends": "quickstart", "methods": [{"kind": "knn_vote", "grid": {"k": [1]}}]}
    )
    for method in (
        {"kind": "knn"},
        {"kind": "knn_vote", "kk": 1},
        {"kind": "knn_vote", "k": "one"},
        {"kind": "partition_vote", "base": {"kind": "erm", "l3": 1}},
    ):
        assert not validator.is_valid({"extends": "quickstart", "methods": [method]})
    assert not validator.is_valid({"methods": [{"kind": "erm"}]})
