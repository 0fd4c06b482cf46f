"""Suites are read as their authors meant, and oversized ones are refused before being built."""

import io
import zipfile

import numpy as np
import pytest

from harness.suite.grids import GridPoint
from support import Project, harness


@pytest.mark.parametrize("name", ["no", "695e0514", "1e-3", "010", "2026-01-31", "1.10", "été 2"])
def test_a_name_is_kept_as_typed(project, name):
    assert project.run(name=name, audit="{examples: 0}").exit_code == 0
    assert project.rows()[0]["suite"] == name


def test_a_home_folder_with_spaces_and_accents(tmp_path, monkeypatch):
    (home := tmp_path / "Zoë's home" / "données 1").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home.parent))
    project = Project(home)
    project.plugin("@register('mine')\nclass Mine(ExactRidge): ...")
    project.write(
        "{kind: mine, l2: 1e-3}",
        dataset="{kind: arrays, path: ~/données 1/data.npz}",
        plugins="[~/données 1/plugin.py]",
    )
    result = harness("run", "~/données 1/suite.yaml", "--out", "~/données 1/results")
    assert result.exit_code == 0 and project.rows()[0]["params"]["l2"] == 0.001


LAUGHS = "[&a0 [x, x]" + "".join(f", &a{i + 1} [*a{i}, *a{i}, *a{i}]" for i in range(25)) + "]"
WIDE = f"{{kind: smoothed_ridge, grid: {{l2: {list(range(1, 101))}, q: {[0.1] * 100}}}}}"


@pytest.mark.parametrize(
    ("methods", "keys", "cause"),
    [
        ([], {"description": "x" * 2**17}, "larger than 128 KiB"),
        ([], {"notes": "[" * 40 + "]" * 40}, "nested more than 32 deep"),
        ([], {"notes": "[" * 5000 + "]" * 5000}, "nested more than 32 deep"),
        ([], {"notes": "&self [*self]"}, "an alias contains itself"),
        ([], {"notes": LAUGHS}, "over 100,000 values"),
        ([WIDE], {"seeds": list(range(11))}, "110,000 jobs"),
    ],
    ids=["size", "depth", "great depth", "cycle", "aliases", "jobs"],
)
def test_past_a_limit(project, monkeypatch, methods, keys, cause):
    monkeypatch.delattr(GridPoint, "build")
    result = project.run(*methods, **keys)
    assert result.exit_code == 2 and cause in result.stderr and "suite.yaml" in result.stderr


def test_an_array_that_cannot_fit_is_refused_from_its_header(project):
    project.save(x_train=None)
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**4)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(project.folder / "data.npz", "a") as archive:
        archive.writestr("x_train.npy", member.getvalue())
    result = project.run()
    assert result.exit_code == 2 and "x_train: an array would take 37,252.9 GiB" in result.stderr
