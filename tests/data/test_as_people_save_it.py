"""Tables, images and arrays as they come from people, spreadsheets and cameras."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from harness import Dataset, InputError
from harness.features.impute import Impute

ROWS = [f"{20 + n},{n % 5},{'ab'[n // 2 % 2]},{n % 2}" for n in range(40)]
HEADER = "age,score,site,y"


@pytest.fixture
def table(tmp_path):
    def load(lines, **keys):
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        given = {"kind": "table", "path": "t.csv", "label": "y", "standardise": False} | keys
        return Dataset.model_validate(given, context=tmp_path).load()

    return load


def load(**keys):
    return Dataset.model_validate(keys).load()


def same(one, other):
    return all(
        a.x.equal(b.x) and a.y.equal(b.y)
        for a, b in ((one.train, other.train), (one.test, other.test))
    )


@pytest.mark.parametrize("title", [["Report,,,", ",,,"], ["Report", ""], ["sep=,", ""]])
def test_a_title_is_named_and_can_be_skipped(table, title):
    with pytest.raises(InputError, match="skip_rows"):
        table([*title, HEADER, *ROWS])
    assert same(table([*title, HEADER, *ROWS], skip_rows=2), table([HEADER, *ROWS]))


def test_no_header_and_runs_of_spaces(table):
    with pytest.raises(InputError, match="name its 'columns'"):
        table(ROWS)
    spaced = [f" {row.replace(',', '   ')} \r" for row in ROWS]
    assert same(table(spaced, columns=HEADER.split(","), separator=" "), table([HEADER, *ROWS]))


def test_a_repeated_column_matters_only_if_it_differs_and_is_read(table):
    clean = table([HEADER, *ROWS])
    assert same(table([f"{HEADER},score", *(f"{r},{r.split(',')[1]}" for r in ROWS)]), clean)
    differing = [f"{HEADER},score", *(f"{row},7" for row in ROWS)]
    assert table(differing, drop="score").input_names == ["age", "site=a", "site=b"]
    with pytest.raises(InputError, match="two columns named 'score'"):
        table(differing)


@pytest.mark.parametrize(
    "spellings",
    [
        *(["Zürich", "Zu\u0308rich"], ["Bern", "Be\u200brn", "\ufeffBern"], ["AB", "ＡＢ"]),
        *(["0.5", "0.50", ".5", "+0.5"], ["-1", "−1", "-1.0"], ["St Gallen", "St\u00a0 Gallen"]),
    ],
)
def test_values_that_look_alike_are_one_class_or_group(table, tmp_path, spellings):
    values = [spellings[n // 2 % len(spellings)] if n % 2 else "9" for n in range(40)]
    data = table(["x,y", *(f"{n},{v}" for n, v in enumerate(values))], group="y")
    assert sorted(data.class_names) == sorted(data.group_names) == sorted(["9", spellings[0]])
    np.savez(
        tmp_path / "a.npz", x_train=np.ones(40), y_train=values, x_test=np.ones(40), y_test=values
    )
    assert sorted(load(kind="arrays", path=tmp_path / "a.npz").class_names) == sorted(
        data.class_names
    )


@pytest.mark.parametrize("marker", ["None", "<NA>", "\\N", "#VALUE!", "#DIV/0!", "-", "."])
def test_a_marker_is_no_class(table, tmp_path, marker):
    with pytest.raises(InputError, match=r"t.csv:2: .* missing label"):
        table([HEADER, f"1,1,a,{marker}", *ROWS])
    y = ["a", "b", marker]
    np.savez(tmp_path / "a.npz", x_train=np.ones(3), y_train=y, x_test=np.ones(3), y_test=y)
    with pytest.raises(InputError, match="missing value"):
        load(kind="arrays", path=tmp_path / "a.npz")


def test_signs_are_classes_and_padded_numbers_are_ambiguous(table):
    assert table(["x,y", *(f"{n},{'+-'[n % 2]}" for n in range(20))]).class_names == ["+", "-"]
    with pytest.raises(InputError, match=r"both '0?1' and '0?1'"):
        table([HEADER, "1,1,a,01", *ROWS])


def test_a_constant_column_stays_small(table, tmp_path):
    (tmp_path / "new.csv").write_text("dose,y\n0.2,0\n0.2,1")
    data = table(["dose,y", *(f"0.1,{n % 2}" for n in range(77))], test="new.csv", standardise=True)
    assert data.test.x.flatten().tolist() == pytest.approx([0.1, 0.1])


def test_missing_cells_are_filled_from_the_training_rows(table, tmp_path):
    (tmp_path / "new.csv").write_text("a,b,y\n-9.0,0,0\n1000,,1")
    lines = ["a,b,y", "1,0,0", "?,4,1", "2,6,0", "9,8,1"]
    with pytest.raises(InputError, match="declare it as 'missing'"):
        table(lines, test="new.csv")
    data = table(lines, test="new.csv", missing={"*": ["?", -9], "b": 0})
    train, test = Impute().apply(data.train.x, data.test.x, torch.device("cpu"))
    assert train.T.tolist() == [[1, 2, 2, 9], [6, 4, 6, 8]] and test.tolist() == [[2, 6], [1000, 6]]


HEART = """{kind: table, label: num, missing: "?", columns: [age, sex, cp, trestbps, chol, fbs,
  restecg, thalach, exang, oldpeak, slope, ca, thal, num], paths: {
  cleveland: heart-disease/processed.cleveland.data, va: heart-disease/processed.va.data,
  switzerland: {path: heart-disease/processed.switzerland.data, missing: {chol: 0}},
  hungary: {path: heart-disease/reprocessed.hungarian.data, separator: " ", missing: -9}}}"""


def test_four_hospitals_as_they_were_published(project, real_data):
    folder = real_data("heart-disease")
    keys = {"dataset": HEART, "threat_model": "{kind: subpopulation_hull}"}
    refused = project.run("{kind: erm}", **keys)
    assert refused.exit_code == 2 and "missing cells, in trestbps, chol" in refused.stderr
    assert project.run("{kind: erm}", features="[{kind: impute}]", **keys).exit_code == 0
    board = project.results().board
    assert (board.n_train + board.n, board.class_names) == (920, list("01234"))
    assert str(folder) not in board.model_dump_json()
    assert project.rerun("--set", "dataset.test_group=hungary").exit_code == 0
    assert project.results().board.n == 294


def test_a_class_of_one_split_is_named_before_any_job(project):
    project.save(y_test=project.arrays["y_test"] % 2 * 3)
    refused = project.run()
    assert refused.exit_code == 2 and "'3' has 4 test examples and no training" in refused.stderr
    listed = project.run(dataset="{kind: arrays, path: data.npz, classes: [0, 1, 2, 3]}")
    said = listed.stderr.partition("[1/1]")[0]
    assert "no test examples, of: 1, 2." in said and "no training examples, of: 3." in said


def save_images(root, *images, **options):
    for label, image in enumerate(images):
        (root / str(label)).mkdir(parents=True)
        image.save(root / str(label) / "image.png", **options)
    return load(kind="images", path=root).test.x


def test_an_image_is_read_as_it_is_shown(tmp_path):
    levels = np.array([[0, 100], [200, 255]], np.uint8)
    plain, tags = Image.fromarray(levels), Image.Exif()
    tags[274] = 6  # turn it clockwise
    deep = Image.fromarray(levels.astype(np.uint16) * 257)
    ink = Image.merge("LA", [Image.new("L", (2, 2)), Image.fromarray(255 - levels)])
    expected = torch.tensor(levels).expand(2, 1, 2, 2)
    assert save_images(tmp_path / "turned", *[plain.rotate(90)] * 2, exif=tags).equal(expected)
    assert save_images(tmp_path / "deep", deep, plain.convert("P")).equal(expected)
    assert save_images(tmp_path / "ink", ink, ink).equal(expected)
    assert (
        save_images(tmp_path / "keyed", *[plain.convert("P")] * 2, transparency=0)[0, 0, 0, 0]
        == 255
    )


def test_a_folder_of_classes_is_split_and_one_of_splits_is_kept(tmp_path):
    for number in range(40):
        (folder := tmp_path / ("train" if number < 30 else "val") / "ab"[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (2, 2), number).save(folder / f"{number}.png")
    own = load(kind="images", path=tmp_path)
    assert (own.class_names, len(own.train), int(own.test.x.min())) == (["a", "b"], 30, 30)
    first, second = (load(kind="images", path=tmp_path / "train", test_share=0.2) for _ in range(2))
    levels = [set(split.x.unique().tolist()) for split in (first.train, first.test)]
    assert same(first, second) and len(levels[1]) == 6 and levels[0] == set(range(30)) - levels[1]


def test_a_target_may_be_a_test_set_with_the_source_s_class_numbers(tmp_path):
    x, names = np.arange(12.0).reshape(3, 4), np.array(["dog", "cat", "dog", "cat"])
    np.savez(tmp_path / "source.npz", x_train=x[0], y_train=names, x_test=x[1], y_test=names)
    np.savez(tmp_path / "target.npz", x_test=x[2], y_test=[1, 1, 0, 1])
    sides = {
        side: {"kind": "arrays", "path": tmp_path / f"{side}.npz"} for side in ("source", "target")
    }
    data = load(kind="pair", target_share=0.0, **sides)
    assert [data.class_names[y] for y in data.test.y] == ["dog", "dog", "cat", "dog"]


def wilds_set(root, name, metadata, images):
    (folder := root / name).mkdir(parents=True)
    (folder / f"RELEASE_{name.partition('_')[2]}.txt").touch()
    for file, frame in metadata.items():
        pd.DataFrame(frame).to_csv(folder / file, index=False)
    for number, file in enumerate(images):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4 + number % 2, 4), (200 * (number % 2), number, 0)).save(folder / file)


def test_iwildcam_rxrx1_and_fmow_with_their_own_metrics(project):
    pytest.importorskip("wilds")
    n, root = np.arange(36), project.folder
    split = np.array(["train", "val", "test"])[n % 3]
    y = np.where(n > 29, 0, n % 2)  # three are of the other colour
    camera = {"split": split, "y": y, "location_remapped": n % 3, "sequence_remapped": n}
    camera |= {"filename": [f"{i}.png" for i in n], "datetime": "2013-01-02 03:04:05.000"}
    wilds_set(root, "iwildcam_v2.0", {"metadata.csv": camera}, [f"train/{i}.png" for i in n])
    cells = {"dataset": split, "sirna_id": y, "cell_type": "U", "experiment": "U-01", "plate": 1}
    cells |= {"well": [f"w{i}" for i in n], "site": 1}
    files = [f"images/U-01/Plate1/w{i}_s1.png" for i in n]
    wilds_set(root, "rxrx1_v1.0", {"metadata.csv": cells}, files)
    times = [f"{[2010, 2014, 2017][i % 3]}-03-04T05:06:07{'.250' * (i == 9)}Z" for i in range(36)]
    land = {"split": split, "timestamp": times, "category": np.array(["airport", "zoo"])[y]}
    land["country_code"] = np.where(n > 29, "ZZZ", "AAA")
    regions = {"alpha-3": ["AAA"], "region": ["Asia"]}
    metadata = {"rgb_metadata.csv": land, "country_code_mapping.csv": regions}
    wilds_set(root, "fmow_v1.1", metadata, [f"images/rgb_img_{i}.png" for i in n])

    figures = {}
    for name in ("iwildcam", "rxrx1", "fmow"):
        dataset = f"{{kind: wilds, name: {name}, path: ., size: 2}}"
        assert (
            project.run("{kind: knn_vote, k: 5}", dataset=dataset, audit="{examples: 0}").exit_code
            == 0
        )
        figures |= {(name, key): value for key, value in project.figures()[0].items()}
    assert figures["rxrx1", "Clean accuracy"] == figures["fmow", "Clean accuracy"] == 11 / 12
    assert figures["iwildcam", "Macro F1 (official)"] == pytest.approx((12 / 13 + 10 / 11) / 2)
    assert figures["fmow", "Worst group (official)"] == 1, "the region 'Other' does not count"
