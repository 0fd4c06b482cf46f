"""Results stored in each past format still open. Never regenerate these fixtures."""

import json

import pytest

from harness.results.records import FORMAT_VERSION
from support import ROOT, harness


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_results_open_whole(version, tmp_path):
    folder = ROOT / "tests" / "fixtures" / f"format_{version}"
    for name, flags in {"budgets": [], "examples": ["--examples"]}.items():
        then = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
        now = json.loads(harness("results", folder, "--format", "json", *flags).stdout)
        assert [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then
    assert harness("site", folder, "--out", tmp_path / "site").exit_code == 0
    for board, method in {"flips": "exact_ridge", "ball": "smoothing", "hull": "erm"}.items():
        assert method in (tmp_path / "site" / "boards" / f"{board}.html").read_text("utf-8")
