"""Folders of domains, pairs, corruptions and WILDS."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from harness.data import Dataset
from harness.errors import InputError
from support import harness

SHADES = {"cat": 40, "dog": 130, "emu": 220}


def load(**keys):
    return Dataset.model_validate(keys).load()


@pytest.fixture
def root(tmp_path):
    """An image's shade tells its class. Sketches are grey, and none is of a cat."""
    for domain in ("art", "photo", "sketch"):
        for name, shade in list(SHADES.items())[domain == "sketch" :]:
            (folder := tmp_path / "zoo" / domain / name).mkdir(parents=True)
            for number in range(10):
                image = Image.new("L", (8, 8), shade + number).convert(
                    "L" if domain == "sketch" else "RGB"
                )
                image.save(folder / f"{number}.{'PNG' if number % 2 else 'bmp'}")
    return tmp_path / "zoo"


def assert_labelled_by_shade(data):
    for split in data.splits.values():
        assert [data.class_names[y] for y in split.y] == [
            list(SHADES)[int(x.max()) // 90] for x in split.x
        ]


def test_a_missing_class_shifts_no_label(root):
    data = load(kind="domains", path=root, test="sketch")
    assert (len(data.train), len(data.test), len(data.target)) == (60, 16, 4)
    assert data.test.x.shape[1:] == data.train.x.shape[1:] == (3, 8, 8)
    assert data.group_names == ["art", "photo", "sketch"] and data.test.group.eq(2).all()
    assert data.shifted and not set(data.test.index.tolist()) & set(data.target.index.tolist())
    assert_labelled_by_shade(data)


def test_stray_files_change_nothing(root):
    clean = load(kind="domains", path=root, test="art")
    for stray in (
        ".DS_Store",
        "art/.DS_Store",
        "art/dog/._1.PNG",
        "art/dog/Thumbs.db",
        "notes.txt",
        "__MACOSX/art/a.png",
        "photo/.ipynb_checkpoints/a.png",
    ):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        (root / stray).write_bytes(b"junk")
    data = load(kind="domains", path=root, test="art")
    assert data.test.x.equal(clean.test.x) and data.train.y.equal(clean.train.y)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:40]), r"dog.1\.PNG cannot be read"),
        (lambda file: file.write_bytes(b""), r"dog.1\.PNG cannot be read"),
        (lambda file: Image.new("RGB", (9, 8)).save(file), r"dog.1\.PNG is 9x8"),
        (lambda file: Image.new("F", (8, 8), 3).save(file, "TIFF"), r"1\.PNG .*no known range"),
        (lambda file: file.parent.rename(file.parent.with_name("Dog")), "classes 'dog' and 'Dog'"),
    ],
)
def test_a_bad_image_is_named(root, damage, message):
    load(kind="domains", path=root, test="art")  # nothing stale may come from the cache
    damage(root / "photo" / "dog" / "1.PNG")
    with pytest.raises(InputError, match=message):
        load(kind="domains", path=root, test="art")


def test_one_line_holds_out_every_domain(project, root):
    keys = {"dataset": "{kind: domains, path: zoo}", "threat_model": "{kind: latent_shift}"}
    for folder in root.glob("*/*"):  # enough of one colour a class to beat a constant, and so rank
        for number in range(10, 70):
            colour = tuple(number + 180 * (name == folder.name) for name in SHADES)
            Image.new("RGB", (8, 8), colour).save(folder / f"{number}.bmp")
        for file in folder.iterdir():  # no domain is a copy of another
            image = Image.open(file).convert("RGB")
            image.putpixel((0, 0), (len(folder.parent.name), 0, 0))
            image.save(file)
    backbone = "{kind: erm, backbone: {kind: cnn}, steps: 30}"
    assert project.run("{kind: dare}", backbone, **keys).exit_code == 0
    [table] = project.results().board.reports
    assert table.columns[2:6] == ["art", "photo", "sketch", "average"]
    assert {row[0] for row in table.rows} <= {1, 2}, "a fine-tuned backbone ranks too"
    assert all(row["certified"] is None for row in project.rows(method="erm"))
    pairs = Dataset.model_validate({"kind": "domains", "path": root, "pairs": True}).variants()
    assert len({pair.load().title for pair in pairs}) == 6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("path: zoo, test: skech", "Did you mean 'sketch'"),
        ("path: zoo, test: art, train: [art]", "Do not train on it"),
        ("path: zoo/art", "DOMAIN/CLASS/IMAGE"),
        ("path: nowhere", "is not a folder"),
    ],
)
def test_bad_domains(project, root, keys, message):
    result = project.run("{kind: erm}", dataset=f"{{kind: domains, {keys}}}")
    assert result.exit_code == 2 and message in result.stderr


def test_a_pair_matches_classes_by_name_and_images_by_shape(root):
    source = {"kind": "domains", "path": root, "test": "art"}
    for file in root.glob("sketch/*/*"):  # or they would be the training images
        Image.open(file).point(lambda shade: shade + 20).save(file)
    source["train"] = ["photo"]
    data = load(
        kind="pair", source=source, target={"kind": "images", "path": root / "sketch", "size": 5}
    )
    assert data.test.x.shape[1:] == (3, 8, 8) and data.title == "zoo: photo → art → sketch"
    assert_labelled_by_shade(data)
    with pytest.raises(InputError, match="the source has no class 'dog'"):
        load(kind="pair", source="digits", target={"kind": "images", "path": root / "sketch"})


@pytest.mark.parametrize("corruption", ["noise", "blur", "contrast", "pixelate", "jpeg"])
def test_corruptions_are_graded(corruption):
    clean = load(kind="digits", subsample=50)
    keys = {
        "kind": "pair",
        "source": {"kind": "digits", "subsample": 50},
        "corruption": corruption,
        "target_share": 0,
    }
    shifted = [load(**keys, severity=severity) for severity in (1, 3, 5)]
    mild, middling, severe = (float((data.test.x - clean.test.x).norm()) for data in shifted)
    assert 0 < mild < middling < severe and shifted[0].train.x.equal(clean.train.x)
    assert shifted[2].test.y.equal(clean.test.y) and shifted[2].test.x.equal(
        load(**keys, severity=5).test.x
    )


def test_label_shift_changes_only_the_classes_shares():
    clean, data = (
        load(kind="digits"),
        load(kind="pair", source="digits", corruption="label_shift", severity=2),
    )
    counts = data.test.y.bincount(minlength=10)
    assert counts[0] > 4 * counts[9] and data.test.x.equal(clean.test.x[data.test.index])


def test_real_domains(real_data):
    data = load(kind="domains", path=real_data("PACS"), test="sketch", target_share=0)
    assert data.train.group.bincount().tolist() == [2048, 2344, 1670] and len(data.test) == 3929
    usps = {"kind": "arrays", "path": real_data("usps/usps.npz")}
    real_data("MNIST")
    data = load(kind="pair", source={"kind": "mnist", "subsample": 2000}, target=usps)
    centres = torch.stack(
        [data.train.x[data.train.y == y].float().mean(0).flatten() for y in range(10)]
    )
    nearest = (data.test.x.flatten(1).float() @ torch.nn.functional.normalize(centres).T).argmax(1)
    assert (nearest == data.test.y).double().mean() > 0.4, "the digits are upright, and named alike"


def stand_in_images(folder, files, shades):
    for file, shade in zip(files, shades, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), shade).save(folder / file)
    (folder / "RELEASE_v1.0.txt").touch()


def test_waterbirds_real_metadata_with_stand_in_images(project, real_data, monkeypatch):
    metadata, folder = real_data("waterbirds/metadata.csv"), project.folder / "waterbirds_v1.0"
    rows = pd.read_csv(metadata)
    stand_in_images(
        folder,
        rows.img_filename,
        [(200 * y, 200 * p, 0) for y, p in zip(rows.y, rows.place, strict=True)],
    )
    shutil.copy(metadata, folder)
    data = load(kind="wilds", name="waterbirds", path=project.folder, size=2)
    assert data.class_names == ["landbird", "waterbird"] and not data.shifted
    assert data.group_names[1] == "background=land, y=waterbird"
    sizes = [split.group.bincount().tolist() for split in (data.train, data.validation, data.test)]
    assert sizes == [[3498, 56, 184, 1057], [467, 133, 466, 133], [2255, 642, 2255, 642]]
    assert (data.test.x[:, 0, 0, 0] > 100).long().equal(data.test.y)

    monkeypatch.setenv("HARNESS_DATA_DIR", str(project.folder))
    changes = [
        "features=[]",
        "dataset.size=1",
        "dataset.subsample=600",
        "seeds=[0]",
        "methods.*.search.trials=1",
        "methods.*.steps=30",
    ]
    flags = [word for change in changes for word in ("--set", change)]
    assert harness("run", "waterbirds_hull", "--out", project.out, *flags).exit_code == 0
    assert project.rows(method="reweighting", budget=1)[0]["certified"] > 0.8


def test_camelyon17_with_stand_in_metadata_and_images(project, monkeypatch):
    stream, folder = np.random.default_rng(0), project.folder / "camelyon17_v1.0"
    rows = pd.DataFrame({"center": np.arange(300) // 60, "tumor": np.arange(300) % 2})
    rows = rows.assign(
        patient="004", node=0, x_coord=range(300), y_coord=0, slide=rows.center, split=0
    )
    files = [
        f"patches/patient_004_node_0/patch_patient_004_node_0_x_{x}_y_0.png" for x in range(300)
    ]
    stand_in_images(
        folder, files, [(150 * y + 9, *stream.integers(99, size=2).tolist()) for y in rows.tumor]
    )
    rows.to_csv(folder / "metadata.csv")
    monkeypatch.setenv("HARNESS_DATA_DIR", str(project.folder))
    data = load(kind="wilds", name="camelyon17", group=["hospital"], size=1)
    hospitals = [
        split.group.unique().tolist() for split in (data.train, data.validation, data.test)
    ]
    assert hospitals == [[0, 3, 4], [1], [2]] and data.shifted
    flags = ["--set", "features=[]", "--set", "dataset.size=1", "--set", "seeds=[0]"]
    assert harness("run", "camelyon17", "--out", project.out, *flags).exit_code == 0
    (folder / files[7]).unlink()
    with pytest.raises(InputError, match=r"x_7_y_0\.png"):
        load(kind="wilds", name="camelyon17")


def test_wilds_says_where_to_put_the_files(tmp_path):
    with pytest.raises(InputError, match=r"wilds.stanford.edu/downloads.*absent.waterbirds_v1.0"):
        load(kind="wilds", name="waterbirds", path=tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    with pytest.raises(InputError, match="Did you mean 'waterbirds'"):
        load(kind="wilds", name="waterbird")


def test_importing_wilds_starts_no_version_check(tmp_path):
    (tmp_path / "outdated.py").write_text("def check_outdated(*_):\n    print('checked')\n")
    script = "import harness.data.wilds as w; print(w._package().version.check_outdated)"
    script += "; import outdated"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "None\n")
