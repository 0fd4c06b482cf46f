"""Features that are stored once, and read in place of the data."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

from harness.features.stored_file import dequantise, quantise, read_features
from support import harness

HOG = "{kind: hog, cells: 3}"
STORED = "[{kind: stored, path: hog.safetensors}, {kind: normalize}]"
SEES = """
    @register("sees", uses=["raw_inputs"])
    class Sees(Method):
        def check(self, task):
            assert task.raw_shape == (1, 8, 8)

        def fit(self, train):
            assert train.x.shape == (300, 1, 8, 8)
            return ExactRidge().fit(replace(train, prepared=ExactRidge().prepare(train)))
    """


def store(project, step=HOG, *flags):
    project.write(features=f"[{step}]")
    return harness("features", project.suite, "--out", project.folder / "hog.safetensors", *flags)


@pytest.fixture
def digits(project):
    found = load_digits()
    x, y = (found.images[:400, None] * 15).astype("uint8"), found.target[:400]
    project.arrays = {"x_train": x[:300], "y_train": y[:300], "x_test": x[300:], "y_test": y[300:]}
    project.save()
    assert store(project, HOG, "--credit", "The digits are by Alpaydin and Kaynak.").exit_code == 0
    return project


def radii(project):
    return np.array([row["certified_radius"] for row in project.rows("--examples")])


def test_a_board_needs_only_the_file_and_gives_nearly_the_step_s_own_radii(digits):
    method = "{kind: exact_ridge, l2: 100, audit: {examples: 1}}"
    digits.run(method, features=f"[{HOG}, {{kind: normalize}}]")
    own = radii(digits)
    (digits.folder / "data.npz").unlink()
    assert digits.run(method, features=STORED).exit_code == 0
    assert abs(radii(digits) - own).max() <= 1 < own.mean()
    assert "stored in 8 bits" in digits.page() and "Alpaydin and Kaynak" in digits.page()


def test_a_method_that_takes_raw_inputs_gets_the_same_examples_as_images(digits):
    dataset, plugins = "{kind: arrays, path: data.npz}", digits.plugin(SEES)
    terms = {"features": STORED, "dataset": dataset, "plugins": plugins, "audit": "{examples: 1}"}
    assert digits.run("{kind: sees}", "{kind: exact_ridge}", **terms).exit_code == 0
    raw, stored = digits.results().records
    assert raw.provenance["data"] == stored.provenance["data"]
    assert raw.provenance["features"] != stored.provenance["features"]


def test_the_data_set_s_options_apply_to_the_stored_features(digits):
    dataset = "{kind: arrays, path: data.npz, classes: [3, 8], validation: 10}"
    boards = []
    for features in (f"[{HOG}]", STORED):
        assert digits.run(dataset=dataset, features=features, audit="{examples: 0}").exit_code == 0
        boards.append(digits.results().board.terms() | {"features": None})
    assert boards[0] == boards[1] and boards[0]["n_train"] < 60


def test_features_of_other_data_are_refused(digits):
    digits.save(y_train=np.roll(digits.arrays["y_train"], 1))
    assert "was not made from this data" in digits.run(features=STORED).stderr
    other = digits.run(features=STORED, dataset="{kind: mnist}")
    assert other.exit_code == 2 and "this one has kind=mnist" in other.stderr
    assert "must be the first" in digits.run(features=f"[{HOG}, {STORED[1:]}").stderr


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9] + b"\x7f" * 9, "does not match its checksum"),
        (lambda content: content.replace(b"Kaynak", b"Nobody"), "does not match its checksum"),
        (lambda content: content[:-1], "is not a whole file"),
    ],
)
def test_a_damaged_file_is_refused(digits, damage, message):
    path = digits.folder / "hog.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert message in digits.run(features=STORED).stderr


def test_a_step_that_learned_from_every_example_cannot_leave_some_out(digits):
    assert "exists already" in store(digits).stderr
    (digits.folder / "hog.safetensors").unlink()
    assert store(digits, "{kind: pca, components: 8}").exit_code == 0
    held_out = digits.run(features=STORED, dataset="{kind: arrays, path: data.npz, holdout: 50}")
    assert "'holdout' cannot leave some out" in held_out.stderr
    poisoned = {"features": STORED, "threat_model": "{kind: poisoning, budgets: [0]}"}
    assert "no certificate would hold" in digits.run("{kind: dpa, parts: 5}", **poisoned).stderr


def test_they_are_made_again_and_compared(digits, monkeypatch):
    def distance(*flags):
        said = harness("features", digits.suite, *flags).stdout
        return float(re.search(r"stored ones by ([\d.]+)%", said)[1])

    digits.write(features=STORED)
    assert distance("--out", digits.folder / "again.safetensors") == 0
    again, first = (read_features(digits.folder / f"{n}.safetensors") for n in ("again", "hog"))
    assert again.digest() == first.digest()
    monkeypatch.setattr("harness.features.hog.as_float", lambda x: x / 255 * 1.21)
    assert distance("--limit", 20) == pytest.approx(10, abs=0.01), "it takes square roots"


def test_a_row_is_rounded_alone_and_by_half_a_step_at_most():
    x = torch.randn(50, 30, generator=torch.Generator().manual_seed(0))
    x[0], x[1] = 0, 1e20
    rounded = dequantise(*quantise(x))
    assert rounded[2:].equal(dequantise(*quantise(x[2:])))
    assert ((rounded - x).abs() <= 1.001 * x.abs().amax(1, keepdim=True) / 254).all()


def test_tables_are_compared_too_and_their_standardising_is_not_forgotten(project):
    def save(name, rows):
        pd.DataFrame(project.arrays["x_train"][rows]).assign(
            y=project.arrays["y_train"][rows]
        ).rename(columns="x{}".format).to_csv(project.folder / name, index=False)

    save("a.csv", slice(30)), save("b.csv", slice(30, 60))
    dataset = "{kind: table, paths: {a: a.csv, b: b.csv}, label: xy}"
    project.write(dataset=dataset, features="[{kind: normalize, centre: false}]")
    assert (
        harness("features", project.suite, "--out", project.folder / "t.safetensors").exit_code == 0
    )
    terms = {"dataset": dataset, "features": "[{kind: stored, path: t.safetensors}]"}
    poisoning = "{kind: poisoning, budgets: [0]}"
    refused = project.run("{kind: dpa, parts: 5}", threat_model=poisoning, **terms)
    assert "no certificate would hold" in refused.stderr
    save("a.csv", slice(20))
    assert "was not made from this data" in project.run(**terms).stderr
