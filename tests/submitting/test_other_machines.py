"""An honest result from another machine is accepted, and an inflated one is not."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from entrant import Entrant, recount
from PIL import Image
from sklearn.datasets import load_digits

from harness.audit.per_example.agreement import Likeness, overclaim
from harness.data import Dataset
from harness.results.store import open_results
from support import harness

HOG = "[{kind: hog, deskew: true, cells: 3}, {kind: normalize, centre: false}]"
ELSEWHERE = """
from harness.cli import app
assert not app(["run", "suite.yaml", "--device", "cpu"], standalone_mode=False)
assert not app(["submit", "suite.yaml", "--out", "entry"], standalone_mode=False)
"""


def test_plain_kernels_against_vectorised_ones(project, monkeypatch):
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("this processor has no vectorised kernels")
    monkeypatch.chdir(project.folder)
    digits = load_digits()
    x, y = (digits.images[:, None] * 15).astype("uint8"), digits.target
    project.save(x_train=x[:1000], y_train=y[:1000], x_test=x[1000:1100], y_test=y[1000:1100])
    rows = "{kind: dpa, parts: 25}", "{kind: nearest_neighbours, k: 50}", "{kind: matched_vote}"
    project.write(*rows, features=HOG, audit="{examples: 2, refits: 40}")
    plain = os.environ | {"ATEN_CPU_CAPABILITY": "default", "HARNESS_CACHE_DIR": "other"}
    subprocess.run([sys.executable, "-c", ELSEWHERE], env=plain, check=True, capture_output=True)
    assert harness("run", "suite.yaml", "--out", "here").exit_code == 0
    [there], [here] = (open_results(project.folder / name) for name in ("entry", "here"))
    assert there.board.terms() == here.board.terms()
    for theirs, ours in zip(there.records, here.records, strict=True):
        assert theirs.provenance["features"] != ours.provenance["features"]
        assert theirs.summary.points == ours.summary.points

    def inflate(record, table):
        table[["certified_radius", "attacked_radius"]] += 1
        record.verdict.detectable = None
        recount(record, table)

    entrant = Entrant(project)
    entrant.folder = project.folder / "entry"
    assert entrant.recompute().exit_code == 0
    entrant.edit(inflate)
    assert "claims more than was recomputed" in entrant.recompute().stdout


def table(radii):
    return pd.DataFrame({"certified_radius": np.floor(radii), "prediction": 1, "label": 1})


def test_features_that_were_rounded_otherwise_are_allowed_for():
    stream, like = np.random.default_rng(0), Likeness(features=False, hardware=False)

    def refused(change):
        truth = stream.uniform(0, 2400, 100)
        return bool(overclaim(table(change(truth).clip(0)), table(truth), like, False, whole=True))

    def at_the_median(truth):  # and the largest radii are lowered, to look like noise
        rank = truth.argsort().argsort()
        return truth + 300 * ((rank >= 35) & (rank < 50)) - 300 * (rank >= 85)

    assert not any(refused(lambda truth: truth + stream.normal(0, 10, 100)) for _ in range(300))
    assert not refused(lambda truth: 1.01 * truth), "a cluster's radii move together"
    assert refused(lambda truth: 1.03 * truth) and refused(at_the_median)


def test_a_record_gains_nothing_by_claiming_other_features_where_all_are_alike(
    project, monkeypatch
):
    def inflate(record, table):
        table.loc[:1, ["certified_radius", "attacked_radius"]] += 1
        record.verdict.detectable = None
        recount(record, table)
        record.provenance.update(features="others", hardware="another")

    monkeypatch.chdir(project.folder)
    entrant = Entrant(project).submit(features="[{kind: normalize}]")
    entrant.edit(inflate)
    assert "claims more than was recomputed" in entrant.recompute().stdout


def digest(**declared):
    return Dataset.model_validate(declared).load().digest()


def test_corrupted_pixels_are_digested_by_their_source_and_settings(monkeypatch):
    pair = {"kind": "pair", "source": "digits", "corruption": "noise"}
    before = digest(**pair)
    monkeypatch.setattr("harness.data.corruptions._changed", lambda x, *_: x * 0.9)
    assert digest(**pair) == before != digest(**pair, severity=1)


def test_resized_pixels_are_digested_by_their_source_and_settings(tmp_path, monkeypatch):
    def save(name, seed):
        (tmp_path / "images" / name).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(256, size=(9, 9, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "images" / name / "0.png")

    save("cat", 0), save("dog", 1)
    images = {"kind": "images", "path": tmp_path / "images"}
    before = digest(**images, size=4)
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setattr(Image.Image, "resize", lambda image, size, _: image.crop((0, 0, *size)))
    assert digest(**images, size=4) == before != digest(**images, size=5)
    save("dog", 2)
    assert digest(**images, size=4) != before
    channels = set()
    for mode in ("L", "RGB"):  # of the same grey pictures
        for file in tmp_path.glob("images/*/0.png"):
            Image.open(file).convert(mode).save(file)
        channels.add(digest(**images, size=4))
    assert len(channels) == 2
