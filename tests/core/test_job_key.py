"""A job is run again if the code or the libraries that it uses change, and only then."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness.suite.file import SuiteFile
from harness.suite.plan import make_plan
from harness.utils import code_hash
from support import ROOT

# Plans the suite after each edit of a copy of the source, and prints the jobs whose keys moved.
EDITOR = """
import json, sys
from pathlib import Path
import harness
from harness.suite.file import SuiteFile
from harness.suite.plan import make_plan

def keys():
    plan = make_plan(SuiteFile.read(Path("suite.yaml")))
    return {job.entry.method.kind: job.key for job in plan.jobs}

before, moved = keys(), []
for name, old, new in json.loads(sys.argv[1]):
    path = Path(harness.__file__).parent / name
    text = path.read_text("utf-8")
    assert old in text and Path.cwd() in path.parents, name
    path.write_text(text.replace(old, new, 1), "utf-8")
    moved.append(sorted(kind for kind, key in keys().items() if key != before[kind]))
    path.write_text(text, "utf-8")
print(json.dumps(moved))
"""
RIDGE, KNN, PARTS = "exact_ridge", "knn_vote", "partition_vote"
METHODS = "{kind: exact_ridge}", "{kind: knn_vote, k: 3}", "{kind: partition_vote, parts: 3}"
STATEMENT = "\nimport ", "\nassert True\nimport "
EDITS = {
    ("methods/ridge/selection.py", "2 * a", "3 * a"): [RIDGE, PARTS],
    ("methods/votes/counting.py", "lead // 2", "lead // 3"): [KNN, PARTS],
    ("threat_models/label_flips/surrogate.py", *STATEMENT): [RIDGE, KNN, PARTS],
    ("audit/per_example/attacks.py", *STATEMENT): [RIDGE, KNN, PARTS],
    ("audit/verdict.py", "1e-6", "1e-3"): [RIDGE, KNN, PARTS],
    ("running/tasks.py", *STATEMENT): [RIDGE, KNN, PARTS],
    ("methods/ridge/exact_ridge.py", '"""Ridge', '"""Reworded. Ridge'): [],
    ("audit/per_example/attacks.py", "\nimport ", "\n# A comment.\n\nimport "): [],
    ("methods/gaussian/bounds.py", *STATEMENT): [],
    ("threat_models/ball/gradient.py", *STATEMENT): [],
    ("data/table.py", *STATEMENT): [],
    ("running/schedule.py", *STATEMENT): [],
    ("leaderboard/export.py", *STATEMENT): [],
}


def test_an_edit_reruns_the_jobs_that_use_it_and_no_others(project):
    shutil.copytree(ROOT / "harness", copy := project.folder / "harness")
    for folder in ("leaderboard", "methods", "suites", "threat_models"):
        shutil.copytree(ROOT / folder, copy / folder, dirs_exist_ok=True)
    project.write(*METHODS)
    command = [sys.executable, "-c", EDITOR, json.dumps(list(EDITS))]
    environment = os.environ | {"PYTHONPATH": str(project.folder)}
    printed = subprocess.check_output(command, cwd=project.folder, env=environment)
    assert dict(zip(EDITS, json.loads(printed), strict=True)) == EDITS


@pytest.mark.parametrize(
    ("library", "reruns"),
    [("torch", True), ("scipy", True), ("sklearn", True), ("transformers", False)],
)
def test_a_new_version_reruns_the_jobs_that_use_the_library(project, monkeypatch, library, reruns):
    source = "import sklearn.svm\n@register('mine')\nclass Mine(ExactRidge): ..."
    project.write("{kind: mine}", plugins=project.plugin(source))

    def key():
        return make_plan(SuiteFile.read(project.suite)).jobs[0].key

    before, version = key(), code_hash._version
    monkeypatch.setattr(code_hash, "_version", lambda n: "99" if n == library else version(n))
    assert (key() != before) == reruns


def test_a_reworded_docstring_reaches_the_board_without_a_run(project):
    for words in ("First words.", "Better words."):
        source = f"@register('mine')\nclass Mine(ExactRidge):\n    {words!r}"
        result = project.run("{kind: mine}", plugins=project.plugin(source))
    assert "0 to run" in result.stderr and "Better words." in project.row_pages()


def test_describing_a_parameter_changes_no_hash():
    plain, described = b"class A:\n    k: int = 1", b"class A:\n    k: int = 1\n    'Neighbours.'"
    assert code_hash.source_hash(plain) == code_hash.source_hash(described)
    assert code_hash.source_hash(plain) != code_hash.source_hash(plain.replace(b"1", b"2"))
