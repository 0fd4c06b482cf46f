"""The tutorial as it is written, the Python API and the schema."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from harness import Method, load_results, run_suite
from harness.suite.file import SuiteFile, bundled_suites
from support import blocks, harness


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    """On a small board."""
    monkeypatch.chdir(tmp_path)
    scripts = (b.replace("cifar_labelflip", "quickstart") for b in blocks("docs/tutorial.md", "sh"))
    (install, *first), later = (script.splitlines() for script in scripts)
    assert install.startswith("pip install") and len(first) == 2
    for command in first:
        result = harness(*shlex.split(command)[1:])
        assert result.exit_code == 0
    ranks = dict(re.findall(r"^(\d+).*? (\w+_\w+(?: \*)?) ", result.stdout, re.MULTILINE))
    assert (
        "my_vote *" in ranks.values() and "knn_vote" in result.stdout and ranks["1"] != "my_vote *"
    )
    page = (tmp_path / "results/site/boards/quickstart.html").read_text(encoding="utf-8")
    assert "my_vote" in page and "smoothed_ridge" in page and "self-reported" not in page
    assert set(load_results()["method"]) == {"my_vote"}

    for command in later:
        Method.kinds.pop("my_vote")  # as in a new process: each loads its own copy of the plugin
        assert harness(*shlex.split(command)[1:]).exit_code == 0
    assert set(json.loads((tmp_path / "verified.json").read_text()).values()) == {"recomputed"}
    Method.kinds.pop("my_vote")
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


def test_a_new_method_extends_a_board_by_its_name_or_a_file(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    assert harness("new-method", "first", "--extends", "mnist-poisoning").exit_code == 0
    file = SuiteFile.read(project.folder / "first/suite.yaml")
    assert file.content["dataset"] == {"kind": "mnist"}
    assert "certifies=[Poisoning]" in (project.folder / "first/first.py").read_text()
    project.write()
    assert harness("new-method", "second", "--extends", "suite.yaml").exit_code == 0
    assert harness("run", "second/suite.yaml").exit_code == 0, "the data lies beside the board"
    assert "--extends" in harness("new-method", "third").stderr
    other = harness("new-method", "third", "--extends", "quickstart", "--threat-model", "l2_ball")
    assert "quickstart is under label_flips" in other.stderr


def test_published_rows_join_only_on_the_same_terms_and_data(project):
    def methods(*changes):
        flags = (f"--set={change}" for change in ("methods=[{kind: knn_vote, k: 100}]", *changes))
        said = harness("run", "quickstart", "--out", project.out, "--set=audit.examples=1", *flags)
        return re.findall(r"(\w+_\w+)[ *]+certified  ", said.stdout)

    joined = methods()
    assert joined.count("knn_vote") == 1 and joined.count("exact_ridge") == 2
    assert methods("alpha=0.01") == ["knn_vote"]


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
