"""Tables as tasks with a real shift have them."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import torch

from harness import InputError
from harness.data.counterfactual import CounterfactualImdb
from harness.data.readmission import Readmission
from harness.data.table import Tabular
from harness.suite.selection import DomainAverage, LeaveOneDomainOut, TrainingDomain
from harness.threat_models import LatentShift, SubpopulationHull, UnlabeledTarget
from support import harness


@pytest.fixture
def stays(tmp_path):
    stream = np.random.default_rng(0)
    table = pd.DataFrame(
        {"patient": stream.integers(300, size=900), "dose": stream.normal(size=900)}
    )
    table["ward"] = stream.integers(1, 4, size=900)
    table["mood"] = stream.choice(["feels good", "feels bad"], 900)
    table["y"] = ((table["dose"] > -0.5) & (table["mood"] == "feels good")).astype(int)
    table.to_csv(tmp_path / "stays.csv", index=False)
    return table


def load(tmp_path, name="stays.csv", **keys):
    return Tabular(**{"path": tmp_path / name, "label": "y"} | keys).load()


def patients(table, data, name):
    """From the file's own lines."""
    lines = data.origins["test" if name in ("test", "target") else "train"]
    return table["patient"].to_numpy()[lines[getattr(data, name).index.numpy()] - 2].tolist()


@pytest.mark.parametrize(
    "split", [{}, {"test_group": 3, "group": "ward"}, {"test_where": {"ward": 3}}]
)
def test_no_patient_is_in_two_splits(tmp_path, stays, split):
    data = load(tmp_path, together="patient", validation=40, target_share=0.3, **split).reserve(0.3)
    found = [set(patients(stays, data, name)) for name in data.splits]
    assert len(found) == 5 and all(found) and sum(map(len, found)) == len(set().union(*found))
    assert len(data.reserved) == len(set(patients(stays, data, "reserved")))
    assert "patient" not in data.input_names and bool(data.notes) == bool(split) == data.shifted
    if split:  # the test set stays whole
        assert len(data.test) + len(data.target) == (stays["ward"] == 3).sum()


@pytest.mark.parametrize("rule", [TrainingDomain(), DomainAverage(), LeaveOneDomainOut()], ids=str)
def test_nor_on_both_sides_of_a_search(tmp_path, stays, rule):
    for kept, scored in rule.folds(load(tmp_path, together="patient", group="ward").train, None, 0):
        assert len(kept) and len(scored) and not torch.isin(kept.unit, scored.unit).any()


@pytest.mark.parametrize(
    "threat", [SubpopulationHull(), LatentShift(), UnlabeledTarget()], ids=type
)
def test_a_bound_counts_a_patient_once(tmp_path, stays, threat):
    stays.assign(ward=stays["patient"] % 2).to_csv(tmp_path / "stays.csv", index=False)
    data = load(tmp_path, together="patient", group="ward")
    assert sorted(threat.arrange(data).test.unit.tolist()) == data.test.unit.unique().tolist()


def test_too_few_units_to_reserve_are_refused(tmp_path, stays):
    data = load(tmp_path, together="ward", group="ward", test_group=[2, 3])
    with pytest.raises(InputError, match="too few units"):
        data.reserve(0.3)


def test_a_long_text_changes_no_other_rows_hash(tmp_path, stays):
    keys = {"text": "mood", "inputs": "dose", "standardise": False, "test_where": {"ward": 3}}
    before = load(tmp_path, **keys).train.stored
    stays.loc[stays["ward"].idxmin(), "mood"] = "a much longer text than any other"
    stays.to_csv(tmp_path / "stays.csv", index=False)
    assert (load(tmp_path, **keys).train.stored != before).sum() == 1


def test_files_of_one_name_keep_their_own_rows(tmp_path, stays):
    for ward, rows in stays.groupby("ward"):
        (tmp_path / str(ward)).mkdir()
        rows.to_csv(tmp_path / f"{ward}/data.csv", index=False)
    paths = {ward: tmp_path / f"{ward}/data.csv" for ward in "123"}
    frames = Tabular(paths=paths, label="y", test_group="3").frames()
    assert frames.test["patient"].tolist() == stays["patient"][stays["ward"] == 3].tolist()


def test_rows_without_a_patient_are_not_one_patient(tmp_path, stays):
    stays.assign(patient=["", "NA"] * 450).to_csv(tmp_path / "stays.csv", index=False)
    assert len(load(tmp_path, together="patient").test.unit.unique()) == 225


def test_several_groups_are_held_out(tmp_path, stays):
    data = load(tmp_path, group="ward", test_group=[1, 3])
    assert (data.train.group.unique().tolist(), data.test.group.unique().tolist()) == ([1], [0, 2])
    assert data.title == "stays.csv: the rest → 1, 3"
    for wrong, message in (([1, 2, 3], "a group to train on"), ([1, 4], "'4' cannot be held out")):
        with pytest.raises(InputError, match=message):
            load(tmp_path, group="ward", test_group=wrong)
    with pytest.raises(InputError, match="no row has '9'"):
        load(tmp_path, test_where={"ward": 9})


def test_a_continuous_label(tmp_path, stays):
    keys = {"label": "dose", "continuous": True, "test_where": {"ward": 3}}
    raw, scaled = (load(tmp_path, standardise=each, **keys) for each in (False, True))
    assert raw.regression and raw.test.y.tolist() == stays["dose"][stays["ward"] == 3].tolist()
    assert scaled.test.y.allclose((raw.test.y - raw.train.y.mean()) / raw.train.y.std(correction=0))
    stays.loc[5, "dose"] = np.nan
    stays.to_csv(tmp_path / "stays.csv", index=False)
    with pytest.raises(InputError, match=r"stays.csv:7: .* needs a label"):
        load(tmp_path, **keys)


def test_zipped_files(tmp_path, stays):
    def archive(*names):
        with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as file:
            file.writestr("__MACOSX/folder/._stays.csv", b"\0")
            for name in names:
                file.write(tmp_path / name, f"folder/{name}")

    wanted = load(tmp_path).digest()
    archive("stays.csv")
    assert load(tmp_path, "all.zip").digest() == wanted
    stays.to_parquet(tmp_path / "other.parquet")
    archive("stays.csv", "other.parquet")
    for member in ("stays.csv", "folder/stays.csv", "other.parquet"):
        assert load(tmp_path, "all.zip", member=member).digest() == wanted
    keys = {"member": {"old": "stays.csv", "new": "other.parquet"}, "test_group": "new"}
    both = Tabular(path=tmp_path / "all.zip", label="y", **keys)
    assert both.load().group_names == ["new", "old"] and len(both.frames().test) == 900
    for member, message in ((None, "holds 2 such files"), ("stay.csv", "stays.csv")):
        with pytest.raises(InputError, match=message):
            load(tmp_path, "all.zip", member=member)
    (tmp_path / "all.zip").write_bytes((tmp_path / "all.zip").read_bytes()[:500])
    with pytest.raises(InputError, match="cannot be unzipped"):
        load(tmp_path, "all.zip")


def test_text_beside_other_columns(project, stays):
    def accuracy(inputs, features="[{kind: tfidf}]"):
        dataset = f"{{kind: table, path: stays.csv, label: y, group: ward, text: mood{inputs}}}"
        keys = {"threat_model": "{kind: subpopulation_hull, budgets: [0]}", "features": features}
        result = project.run("{kind: erm}", dataset=dataset, **keys)
        return project.rows()[0]["attacked"] if result.exit_code == 0 else result.output

    assert accuracy("") < 0.9 and accuracy(", inputs: [dose]") > 0.97
    stays.loc[5, "dose"] = np.nan
    stays.to_csv(project.folder / "stays.csv", index=False)
    assert "missing cells, in dose" in accuracy(", inputs: [dose]")
    assert accuracy(", inputs: [dose]", "[{kind: tfidf}, {kind: impute}]") > 0.97


@pytest.mark.parametrize(
    "suite",
    ["light_tunnel", "readmission", "reviews", "counterfactual_reviews", "pacs_latent_shift"],
)
def test_a_board_says_where_to_put_its_data(tmp_path, suite):
    result = harness("run", suite, "--out", tmp_path)
    said = " ".join(result.output.split())
    assert result.exit_code == 2 and "is missing" in said and "HARNESS_DATA_DIR is not set" in said


def test_readmission_is_tableshifts_task(real_data):
    real_data("diabetes130")
    data = Readmission().load()
    assert len(data.test) == 56_632 and not torch.isin(data.train.unit, data.test.unit).any()
    assert len(data.train) + int(data.notes[0].split()[0].replace(",", "")) == 42_861 - 1
    assert not any(name.startswith(("admission_source", "patient")) for name in data.input_names)


def test_counterfactual_reviews_are_tested_on_edits(real_data):
    real_data("counterfactual_imdb")
    originals, both = (CounterfactualImdb(train=each).load() for each in ("originals", "both"))
    assert (len(originals.train), len(both.train), len(both.test)) == (1707, 3414, 488)
    assert both.group_names == ["edited", "original"] and not both.test.group.any()
    assert originals.test.y.equal(both.test.y) and originals.shifted
