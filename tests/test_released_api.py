"""Programs and suites that follow the manual of the latest release, cc1bd13, keep working.

`api.json` is what `tests/public_api.py` printed in that release, and the other files are copied
from its manual. They change only with a new release.
"""

import json
import shutil
from importlib.metadata import EntryPoint

import pytest
from public_api import public_api

from harness import check_plugin
from harness.utils import plugins
from support import ROOT

RELEASE = ROOT / "tests/fixtures/release"
RELEASED = json.loads((RELEASE / "api.json").read_text())


def broken_arguments(before, now):
    def parsed(arguments):
        return {each.strip("*="): (i, each) for i, each in enumerate(arguments)}

    before, now = parsed(before), parsed(now)
    for name, (position, written) in before.items():
        if name not in now:
            yield f"{name} is gone"
        elif written[0] != "*" and (now[name][0] != position or now[name][1][0] == "*"):
            yield f"{name} has moved"
    for name, (_, written) in now.items():
        if written[-1] != "=" and (name not in before or before[name][1][-1] == "="):
            yield f"{name} is newly required"


def breaks(released, current):
    for owner, members in released.items():
        if owner not in current:
            yield f"{owner} is gone"
            continue
        for name, arguments in members.items():
            if name not in current[owner]:
                yield f"{owner} {name} is gone"
                continue
            for found in broken_arguments(arguments, current[owner][name]):
                if not (name == "(abstract)" and found.endswith("is gone")):  # it got a default
                    yield f"{owner} {name}: {found}"


def test_nothing_released_has_gone_or_moved():
    assert list(breaks(RELEASED, public_api())) == []


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"f": ["a", "b=", "*c=", "*d="], "g": []}, []),
        ({}, ["A f is gone"]),
        ({"f": ["a", "b="]}, ["A f: c is gone"]),
        ({"f": ["a", "d=", "b=", "*c="]}, ["A f: b has moved"]),
        ({"f": ["a", "*b=", "*c="]}, ["A f: b has moved"]),
        ({"f": ["a", "b", "*c="]}, ["A f: b is newly required"]),
        ({"f": ["a", "b=", "*c=", "*d"]}, ["A f: d is newly required"]),
    ],
)
def test_each_kind_of_break_is_found(members, expected):
    assert list(breaks({"A": {"f": ["a", "b=", "*c="]}}, {"A": members})) == expected


def test_removals_from_the_real_api_are_found(monkeypatch):
    from harness import Method, Trial

    monkeypatch.delattr(Trial, "check_affine")
    monkeypatch.delitem(Method.kinds, "erm")
    monkeypatch.setattr("harness.methods.__all__", ["Penalised"])
    gone = {"harness.Trial check_affine", "keys of method.erm", "harness.methods.Batch"}
    assert {f"{name} is gone" for name in gone} <= set(breaks(RELEASED, public_api()))


def test_the_released_manuals_method_runs(project):
    shutil.copy(RELEASE / "nearest_mean.py.txt", project.folder / "nearest_mean.py")
    shutil.copy(RELEASE / "nearest_mean.yaml", project.suite)
    assert project.rerun().exit_code == 0
    assert {row["status"] for row in project.rows()} == {"ok"}
    assert project.rows(method="partition_vote", budget=5)[0]["certified"] > 0.5


def test_the_released_manuals_threat_model_runs(project):
    shutil.copy(RELEASE / "dead_input.py.txt", project.folder / "dead_input.py")
    assert project.run(plugins="[dead_input.py]", threat_model="{kind: dead_input}").exit_code == 0
    rows = project.rows(status="ok")
    assert len(rows) == 2 and all(0 < row["certified"] <= row["attacked"] for row in rows)


def test_installed_plugins_are_found_in_the_released_group(monkeypatch):
    loaded = []
    entry = EntryPoint("mine", "mine", "harness.plugins")
    monkeypatch.setattr(EntryPoint, "load", lambda self: loaded.append(self.name))
    monkeypatch.setattr(plugins, "entry_points", lambda group: {entry.group: [entry]}[group])
    plugins.load_installed.__wrapped__()
    assert loaded == ["mine"]


def test_check_uses_the_released_hook_for_its_suites(project):
    source = (RELEASE / "dead_input.py.txt").read_text(encoding="utf-8")
    source += """
class Mine(DeadInput, kind="mine"):
    "Only the first input may fail."

    @classmethod
    def check_suites(cls):
        threat = {"kind": "mine", "budgets": [1]}
        return [suite | {"threat_model": threat, "seed": 77} for suite in super().check_suites()]

@register("picky", defends=[Mine])
class Picky(ExactRidge):
    "Fits only on that hook's suites."

    def fit(self, train):
        assert train.seed == 77
        return super().fit(train)
"""
    project.plugin(source)
    assert check_plugin(project.folder / "plugin.py") == []
