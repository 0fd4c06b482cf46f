import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from harness import InputError, Split
from harness.data import Dataset
from harness.data.contamination import check_apart
from harness.data.dataset import Readers


def load(**keys):
    return Dataset.model_validate(keys).read_by(Readers(scored=True)).load()


def rows(n, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n, 2)).round(5), columns=["a", "b"])
    return frame.assign(y=random.choice(["no", "yes"], n))


def table(folder, train, test=None, **keys):
    for name, frame in (("path", train), ("test", test)):
        if frame is not None:
            frame.to_csv(keys.setdefault(name, folder / f"{name}.csv"), index=False)
    return load(kind="table", label="y", **keys)


@pytest.mark.parametrize("copies", [15, 100, 200])
def test_test_rows_that_are_training_rows_are_refused_or_dropped(tmp_path, copies):
    train = rows(200)
    test = pd.concat([train.sample(copies, random_state=0), rows(200 - copies, 1)])
    with pytest.raises(InputError, match=f"{copies} of the 200 test examples.*overlap: drop"):
        table(tmp_path, train, test)
    assert len(table(tmp_path, train, test, overlap="keep").test) == 200
    if copies < 200:
        assert len(table(tmp_path, train, test, overlap="drop").test) == 200 - copies


def test_a_table_that_was_oversampled_or_a_pair_that_overlaps_is_refused(tmp_path):
    with pytest.raises(InputError, match="are training examples too"):
        table(tmp_path, pd.concat([rows(100)] * 2))
    with pytest.raises(InputError, match="100 of the 100 test examples"):
        load(kind="pair", source="digits", target={"kind": "digits", "holdout": 100})


def test_natural_duplicates_run():
    random = np.random.default_rng(0)
    for _ in range(200):
        n, values = random.integers(20, 400), int(2 ** random.uniform(1, 4.5))
        x = torch.tensor(random.integers(values, size=(n + n // 2, 3))).double()
        train, test = (Split.of(part, torch.zeros(len(part))) for part in x.split(int(n)))
        assert check_apart(train, test) is None


@pytest.mark.parametrize(
    ("name", "values", "refused"),
    [
        ("n", lambda: range(1, 201), True),
        ("stamp", lambda: 10**9 + np.arange(200) ** 2, True),
        ("PatientId", lambda: np.arange(200) // 4 * 7, True),
        ("year", lambda: 1990 + np.arange(200) // 10, False),
        ("dose", lambda: np.linspace(0, 1, 200), False),
    ],
)
def test_an_identifier_that_gives_the_class_away_is_refused(tmp_path, name, values, refused):
    honest = rows(200).assign(**{name: values()})
    leaking = honest.assign(y=sorted(honest.y))
    assert len(table(tmp_path, honest).input_names) == 3
    if refused:
        with pytest.raises(InputError, match=f"(?i)'{name}' looks like row numbers"):
            table(tmp_path, leaking)
    assert len(table(tmp_path, leaking, **{"inputs": name} if refused else {}).train) == 150


@pytest.mark.parametrize(
    ("usual", "rare", "stray"),
    [
        *(("yes", other, True) for other in ("yess", "yes.", "yse", "'yes'")),
        ("not spam", "not_spam", True),
        *((a, b, False) for a, b in [("male", "female"), ("<=50K", ">50K"), ("AA", "AAA")]),
        *(
            (a, b, False)
            for a, b in [("stage II", "stage III"), ("type a", "type b"), ("A+", "A-")]
        ),
    ],
)
def test_a_stray_spelling_of_a_class_is_refused(tmp_path, usual, rare, stray):
    frame = rows(200).assign(y=[rare] * 6 + [usual, "other"] * 97)
    if stray:
        with pytest.raises(InputError, match="stray spelling"):
            table(tmp_path, frame)
    keys = {"classes": [usual, rare, "other"]} if stray else {}
    assert len(table(tmp_path, frame, **keys).class_names) == 3


def folders(root, *names):
    for number, name in enumerate(names):
        (root / name).mkdir(parents=True)
        Image.new("L", (4, 4), number).save(root / name / "1.png")
    return load(kind="images", path=root)


@pytest.mark.parametrize(
    "names",
    [
        ("art/cat", "art/dog", "photo/cat", "photo/dog"),
        ("val/cat", "test/dog"),
        ("all/cat", "all/dog"),
        ("all/cat", "all/dog", "samples"),
        ("cat/train", "cat/test", "dog/train", "dog/test"),
    ],
)
def test_a_split_a_domain_or_an_extra_level_is_no_class(tmp_path, names):
    with pytest.raises(InputError, match="and not a class"):
        folders(tmp_path / "images", *names)


@pytest.mark.parametrize(
    "names",
    [
        ("train/car", "train/train", "test/car", "test/train", "predict"),
        ("car", "train"),
        ("car/images", "train_/images"),
        ("car/a", "car/b", "train_/c", "train_/d"),
    ],
)
def test_classes_are_found_beside_other_folders_and_above_their_own(tmp_path, names):
    assert [n.strip("_") for n in folders(tmp_path / "images", *names).class_names] == [
        "car",
        "train",
    ]


def test_a_table_past_the_limit_is_refused_before_it_is_laid_out(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.data.table.MOST_BYTES", 1000)
    monkeypatch.setattr("harness.data.table.lay_out", None)
    with pytest.raises(InputError, match="exceed 8 GiB"):
        table(tmp_path, rows(100))


def test_the_target_of_a_pair_is_in_the_sources_units(tmp_path):
    source, target = rows(100), rows(100, 1).assign(a=lambda frame: frame.a + 50)
    sides = {}
    for name, frame in (("source", source), ("target", target)):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        sides[name] = {"kind": "table", "path": tmp_path / f"{name}.csv", "label": "y"}
    assert load(kind="pair", **sides).test.x[:, 0].mean() > 30


def test_a_size_past_the_memory_is_refused_before_any_image_has_it(tmp_path):
    folders(tmp_path / "images", "a", "b")
    with pytest.raises(InputError, match="Lower 'size'"):
        load(kind="images", path=tmp_path / "images", size=10**6)


def test_a_pair_that_overlaps_in_another_precision_is_refused(tmp_path):
    x, y = np.random.default_rng(0).random((80, 2), np.float32), np.arange(80) % 2
    np.savez(tmp_path / "source.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    np.savez(tmp_path / "target.npz", x_test=x[:40].astype(float), y_test=y[:40])
    sides = {n: {"kind": "arrays", "path": tmp_path / f"{n}.npz"} for n in ("source", "target")}
    with pytest.raises(InputError, match="40 of the 40 test examples"):
        load(kind="pair", **sides)
