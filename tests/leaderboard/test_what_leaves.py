"""A command replaces only what it wrote, and publishes nothing private."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from harness.results import publishing
from harness.results.records import Board, Record, Summary, Verdict
from support import harness

MARKER, NUMBER = "janedoe", 0.7654321
QUICK = "{examples: 2, refits: 30, queries: 50}"
RAISES = f"""
@register("raises")
class Raises(Method):
    def fit(self, train):
        raise KeyError("{MARKER}")

class Loud(Attack, kind="loud"):
    against = (Poisoning, LinfBall)

    def propose(self, target):
        raise ValueError("{MARKER}. And {MARKER}")
"""


def text_of(folder):
    def text(file):
        if file.suffix == ".parquet":
            return pd.read_parquet(file).to_csv()
        return (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()).decode()

    files = [file for file in folder.rglob("*.*") if file.suffix != ".py"]
    assert files
    return "".join(map(text, files))


@pytest.mark.parametrize("data", ["table", "images"])
def test_a_marker_in_every_input_is_in_no_output(project, data):
    (private := project.folder / MARKER).mkdir()
    y = np.arange(40) % 2
    cells = {"a": y + np.arange(40) % 7 / 50, "b": NUMBER, "who": [MARKER, "x", "y", "y"] * 10}
    pd.DataFrame(cells | {"y": y}).to_csv(private / "t.csv", index=False)
    for row, label in enumerate(y):
        (private / f"im/{label}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), int(100 * label + row)).save(
            private / f"im/{label}/{MARKER}{row}.png"
        )
    torch.save({"w": torch.zeros(1)}, private / "m.pt")
    dataset = {
        "table": f"{{kind: table, path: {MARKER}/t.csv, label: y, standardise: false}}",
        "images": f"{{kind: images, path: {MARKER}/im, test_share: 0.25}}",
    }[data]
    keys = {"dataset": dataset, "plugins": project.plugin(RAISES), "attacks": "[loud]"}
    keys |= {"threat_model": "{kind: poisoning, budgets: [0, 1]}", "audit": QUICK}
    project.run("{kind: dpa, parts: 3}", **keys)
    sent = project.folder / "sent"
    assert harness("submit", project.suite, "--results", project.out, "--out", sent).exit_code == 0

    keys["threat_model"] = "[{kind: linf_ball, budgets: [0.1], range: null}]"
    unfit = f"{{kind: undefended, network: {{kind: mlp, checkpoint: {private}/m.pt}}}}"
    flags = "--set", f"dataset={dataset.replace(MARKER, str(private))}"
    project.run("{kind: exact_ridge}", "{kind: raises}", unfit, flags=flags, **keys)
    harness("pack", project.out, "--out", packed := project.folder / "packed")
    local = text_of(project.out / "records")
    assert MARKER in local and (data == "images" or str(NUMBER)[:6] in local)
    for text in (text_of(sent), text_of(packed)):
        assert MARKER not in text and str(NUMBER)[:6] not in text and '"png"' not in text
        assert str(project.folder) not in text


def test_every_field_is_listed_or_rewritten():
    """A new field stays behind until someone decides that it may go."""
    for model, listed, rewritten in [
        (Board, publishing.BOARD, "notes published_as variants reports"),
        (Record, publishing.RECORD, "params written verdict summary selection provenance"),
        (Verdict, publishing.VERDICT, "message published_as"),
        (Summary, publishing.SUMMARY, "points curve reports exhibits examples influences"),
    ]:
        assert model.model_fields.keys() - listed == set(rewritten.split())


def test_a_site_touches_only_its_own_files(project):
    project.run("{kind: exact_ridge}", "{kind: knn_vote, k: 3}", audit=QUICK)
    site = project.folder / "www"
    mine = [
        site / "boards/trip.html",
        site / "boards/trip/map.svg",
        site / "boards/demo/notes.json",
    ]
    for path in [*mine, site / "style.css"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    refused = harness("site", project.out, "--out", site)
    assert refused.exit_code == 2 and "style.css exists" in refused.stderr
    assert not (site / "index.html").exists()
    (site / "style.css").unlink()
    assert harness("site", project.out, "--out", site).exit_code == 0
    before = set(site.rglob("*.html"))
    project.run(audit=QUICK)
    assert harness("site", project.out, "--out", site).exit_code == 0
    assert set(site.rglob("*.html")) < before and all(path.read_text() == "mine" for path in mine)
    (site / "index.html").write_text((site / "index.html").read_text() + "my edit")
    assert harness("site", project.out, "--out", site).exit_code == 2


def test_a_site_from_before_the_list_is_taken_over_and_a_foreign_board_is_not(project):
    project.run(audit=QUICK)
    (project.out / "site/.harness-files.json").unlink()
    assert project.run("{kind: knn_vote, k: 3}", audit=QUICK).exit_code == 0
    assert "knn_vote" in project.page()
    (board := project.out / "records/demo/board.json").write_text(json.dumps({"mine": 1}))
    assert project.rerun().exit_code == 2 and "mine" in board.read_text()


@pytest.mark.parametrize("change", ["data", "audit.examples=0", "audit.refits=10"])
def test_pack_does_not_replace_a_result_by_a_worse_founded_one(project, change):
    project.run(audit=QUICK)
    pack = "pack", project.out, "--out", project.folder / "packed"
    assert harness(*pack).exit_code == harness(*pack).exit_code == 0
    if change == "data":
        project.save(x_train=project.arrays["x_train"] + 1)
    project.rerun(*() if change == "data" else ("--set", change))
    refused = harness(*pack)
    assert refused.exit_code == 2 and "--replace" in refused.stderr
    assert harness(*pack, "--replace").exit_code == 0
