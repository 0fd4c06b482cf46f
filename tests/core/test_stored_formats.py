"""Results stored in each past format still open. Never regenerate these fixtures."""

import json
import shutil

import pytest

from harness.results.publishing import published_board
from harness.results.records import FORMAT_VERSION
from harness.results.store import store_for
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


def test_numbers_that_were_stored_as_text_become_cells(tmp_path):
    store = store_for(shutil.copytree(ROOT / "tests/fixtures/format_2", tmp_path / "old"), "hull")
    board = json.loads((store.folder / "board.json").read_text(encoding="utf-8"))
    rows = [[1, "erm", "81.2 ± 0.4", "-3.0", "–"]]
    board["reports"] = [{"title": "Accuracy by held-out domain (fixed settings)", "rows": rows}]
    board["notes"] = ["Left out: erm cannot run: my/secret.csv has no rows."]
    (store.folder / "board.json").write_text(json.dumps(board), encoding="utf-8")
    [[rank, name, mean, gain, missing]] = store.board().reports[0].rows
    assert (rank, name, missing) == (1, "erm", None)
    assert [mean.value, mean.spread, gain.value] == pytest.approx([0.812, 0.004, -0.03])
    assert published_board(store.board()).notes == ["Left out: erm cannot run."]
