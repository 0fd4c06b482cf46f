import csv
import io
import random

import pandas as pd
import pytest
import torch

from harness.data import sheet
from harness.data.colored_mnist import ColoredMnist
from harness.data.standard import Mnist
from harness.data.table import Tabular
from harness.errors import InputError

CLEAN = """age,job,site,sick
30,nurse,north,yes
40.5,"clerk, senior",south,no
-20,nurse,north,no
1e1,cook,south,yes
"""


@pytest.fixture
def read(tmp_path):
    def read(text, tested=CLEAN, encoding="utf-8", **keys):
        for name, content in (("train.csv", text), ("test.csv", tested)):
            (tmp_path / name).write_bytes(content.encode(encoding))
        paths = {"path": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
        return Tabular(**paths | {"label": "sick", "group": "site"} | keys).load()

    return read


def content(data):
    columns = [
        column.tolist()
        for split in (data.train, data.test)
        for column in (split.x, split.y, split.index, split.group)
    ]
    return data.class_names, data.group_names, data.input_names, columns


def test_a_clean_table(read):
    data = read(CLEAN, standardise=False)
    assert (data.class_names, data.group_names) == (["no", "yes"], ["north", "south"])
    assert data.input_names == ["age", "job=clerk, senior", "job=cook", "job=nurse"]
    assert data.train.x.tolist() == [[30, 0, 0, 1], [40.5, 1, 0, 0], [-20, 0, 0, 1], [10, 0, 1, 0]]
    assert data.train.y.tolist() == [1, 0, 0, 1] and data.test.group.tolist() == [0, 1, 0, 1]


def test_only_the_training_rows_shape_the_inputs(read):
    data, clean = read(CLEAN, "SICK,site,job,age\nyes,west,pilot,1000\nno,west,cook,1"), read(CLEAN)
    assert torch.equal(data.train.x, clean.train.x) and data.group_names[-1] == "west"
    assert data.train.x[:, 0].mean() == pytest.approx(0) and data.test.x[0, 0] > 40
    assert data.test.x[0, 1:].tolist() == [0, 0, 0]


def semicolons(text):
    return text.replace(",", ";").replace("clerk;", "clerk,")


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n" + CLEAN.replace("\n", "\n,,,\n \n"), {}),
        (CLEAN.replace("age,job,site,sick", " Age , JOB,Site\u00a0,Sick "), {}),
        (CLEAN.replace(",n", " , n").replace(',"', ', "'), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN.rstrip(), {"label": " SICK", "group": ["Site"]}),
        (semicolons(CLEAN), {"separator": ";"}),
        (semicolons(CLEAN).replace(".", ","), {"separator": ";", "decimal": ","}),
        (pd.read_csv(io.StringIO(CLEAN)).to_csv(), {"drop": [""]}),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(read, text, keys):
    assert content(read(text, text, **keys)) == content(read(CLEAN))


@pytest.mark.parametrize(
    ("text", "keys", "complaint"),
    [
        (semicolons(CLEAN), {}, 'set separator: ";"'),
        (CLEAN.replace(",", "\t"), {}, 'set separator: "\\t"'),
        ("sep=;\n" + semicolons(CLEAN), {"separator": ";"}, "starts with 'sep='"),
        (CLEAN.replace("40.5", '"40,5"'), {}, "train.csv:3: column 'age' holds '40,5'"),
        (CLEAN, {"decimal": ","}, "holds '40.5'"),
        ('age,job,site,sick\n"1,5",a,north,no\n"2,5",a,south,yes\n', {}, "set 'decimal'"),
        ("age,job,site,sick\n1,5%,north,no\n2,7%,south,yes\n", {}, "holds '5%'"),
        (
            "age,job,site,sick\n1,2020-01-02,north,no\n2,2020-01-03,south,yes\n",
            {},
            "no test row has a value",
        ),
        (CLEAN.replace("-20", "?"), {}, "train.csv:4: column 'age' holds '?'"),
        (CLEAN.replace("-20", "1e999"), {}, "holds '1e999'"),
        (CLEAN + CLEAN, {}, "train.csv:6 repeats the header"),
        (CLEAN.replace("north,no", "north,NA"), {}, "looks like a missing label"),
        (CLEAN.replace("north,no", "?,no"), {}, "looks like a missing group"),
        (CLEAN.replace("job", "Unnamed: 0"), {}, 'drop: ["unnamed: 0"]'),
        (CLEAN, {"tested": "age,job,site,sick\n1,pilot,north,no\n"}, "no test row has a value"),
        (
            "age,site,sick\n4 kg,a,no\n5 kg,a,yes\n",
            {"tested": "age,site,sick\n5 kg,a,no"},
            "'4 kg'",
        ),
        (CLEAN.replace("north,no", "north,"), {}, "Every row needs a label"),
        (CLEAN.replace("north,no", ",no"), {}, "Every row needs a group"),
        (CLEAN.replace("north,no", "north,No"), {}, "both 'no' and 'No'"),
        (CLEAN.replace("yes", "yes."), {}, "the training labels are no, yes."),
        (CLEAN.replace("north,no", "north"), {}, "train.csv:4 has 3 cells"),
        (CLEAN.replace('"', ""), {}, "train.csv:3 has 5 cells"),
        (CLEAN.replace('senior"', "senior"), {}, "check its quotes"),
        (CLEAN.replace("job", "AGE"), {}, "two columns named 'age'"),
        (CLEAN.replace("job", ""), {}, "the column '' has no name"),
        (CLEAN, {"label": "ill"}, "no column 'ill'. Its columns are: age, job, site, sick."),
        (CLEAN, {"group": "town"}, "no column 'town'. Its columns are: age, job, site, sick."),
        (CLEAN, {"drop": ["jobs"]}, "no column 'jobs'"),
        (CLEAN, {"drop": ["age", "job"]}, "no column left"),
        (CLEAN, {"tested": "age,site,sick\n1,north,no\n"}, "test.csv has no column 'job'"),
        (CLEAN, {"encoding": "utf-16"}, "not UTF-8"),
        (CLEAN.replace("cook", "café"), {"encoding": "cp1252"}, "not UTF-8"),
        (CLEAN.splitlines()[0], {}, "a header and no rows"),
        ("\n", {}, "is empty"),
        (CLEAN + "".join(f"1,id{i},north,no\n" for i in range(1001)), {}, "If it names rows"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, text, keys, complaint):
    with pytest.raises(InputError) as error:
        read(text, **keys)
    assert complaint in str(error.value)


def test_numbers_as_categories_and_groups_of_two_columns(read):
    text = "ward,site,sick\n10,a,1.0\n9,a,0\n10.0,b,+1\n"
    data = read(text, text, categorical="ward", group=["site", "sick"])
    assert data.input_names == ["ward=9", "ward=10"] and data.class_names == ["0", "1"]
    assert data.group_names == ["a / 0", "a / 1", "b / 1"] and data.train.group.tolist() == [
        1,
        0,
        2,
    ]


def test_parquet_gives_the_same_and_keeps_its_categories(read, tmp_path):
    clean, path = read(CLEAN), tmp_path / "rows.parquet"
    frame = pd.read_csv(tmp_path / "train.csv").astype({"job": "category", "site": "category"})
    table = Tabular(path=path, test=path, label="sick", group="site")
    frame.set_index(pd.Index([7, 3, 9, 1])).to_parquet(path)
    assert content(table.load()) == content(clean)
    frame.assign(job=pd.Categorical([1, 2, 1, 2])).to_parquet(path)
    assert table.load().input_names == ["age", "job=1", "job=2"]
    frame.set_index("age").to_parquet(path)
    assert content(table.load()) == content(clean)
    frame.assign(age=[[1], [2], [3], [4]]).to_parquet(path)
    with pytest.raises(InputError, match="nested or binary"):
        table.load()
    frame.assign(age=[1, None, 2, 3]).to_parquet(path)
    assert table.load().train.x[:, 0].isnan().tolist() == [False, True, False, False]
    with pytest.raises(ValueError, match="'skip_rows' applies only to a CSV file"):
        Tabular(path=path, label="sick", skip_rows=1)
    path.write_text(CLEAN)
    with pytest.raises(InputError, match="not a Parquet file"):
        table.load()


def test_one_file_is_split_without_regard_to_its_labels(tmp_path):
    def split(labels):
        pd.DataFrame({"x": range(100), "y": labels}).to_csv(tmp_path / "rows.csv", index=False)
        data = Tabular(path=tmp_path / "rows.csv", label="y", inputs="x", standardise=False).load()
        return data.train.x[:, 0].tolist(), data.test.x[:, 0].tolist()

    train, test = split([0, 1] * 50)
    assert len(test) == 25 and sorted(train + test) == list(range(100))
    assert split([0] * 90 + [1] * 10) == (train, test)


def test_a_table_from_a_suite(grouped):
    arrays = grouped.arrays
    columns = {"a": arrays["x_train"][:, 0], "y": arrays["y_train"], "g": arrays["group_train"]}
    pd.DataFrame(columns).to_csv(grouped.folder / "rows.csv", index=False)
    assert grouped.run(dataset="{kind: table, path: rows.csv, label: y, group: g}").exit_code == 0
    result = grouped.run(dataset="{kind: table, path: rows.csv, label: y, group: h}")
    assert result.exit_code == 2 and "Its columns are: a, y, g" in result.stderr
    assert "Name a 'label'" in grouped.run(dataset="{kind: table, path: rows.csv, group: g}").stderr
    assert "adult.data and adult.test" in grouped.run(dataset="{kind: adult}").stderr


def test_coloured_mnist(real_data):
    real_data("MNIST")
    data, digits = ColoredMnist().load(), Mnist().load()
    assert data.group_names == ["flip 0.1", "flip 0.2", "flip 0.5", "flip 0.9"]
    assert data.train.group.bincount().tolist() == [30_000] * 2
    for split, plain, flips in (
        (data.train, digits.train, [0.1, 0.2]),
        (data.test, digits.test, [0.1, 0.2, 0.5, 0.9]),
    ):
        assert torch.equal(split.x.sum(1), plain.x[:, 0, ::2, ::2].long())
        assert (split.y != (plain.y >= 5)).double().mean() == pytest.approx(0.25, abs=0.015)
        differs = (split.x.flatten(2).sum(2).argmax(1) != split.y).double()
        found = [differs[split.group == g].mean() for g in range(len(flips))]
        assert found == pytest.approx(flips, abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_file_is_read_as_python_s_strict_reader_reads_it(tmp_path, seed):
    chance, path, readable = random.Random(seed), tmp_path / "t.csv", 0
    odd = [' "q"', ' "c, d"', '"two\nlines"', '"say ""a"", ""b"""', '"', '5"', '"a"b', "a"]
    cells = ["1", "2.5", " x ", "", '"a,b"', "é", "NA", "b"] * 4 + odd

    def expected(text):
        reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            return "is not CSV"
        _, *rows = [(line, row) for line, row in rows if any(row)]
        if ragged := [f":{line} has {len(row)} cells" for line, row in rows if len(row) != 2]:
            return ragged[0]
        return "repeats" if ["a", "b"] in dict(rows).values() else dict(rows) or "no rows"

    for _ in range(100):
        rows = [",".join(chance.choices(cells, k=chance.choice([2] * 12 + [0, 3]))) for _ in "abc"]
        start, end = chance.choice(["", "", "\ufeff", "\n"]), chance.choice(["\n", "\r\n", "\r"])
        text = start + end.join(["a,b", *rows]) + chance.choice(["", end])
        path.write_bytes(text.encode())
        if isinstance(wanted := expected(text.removeprefix("\ufeff")), str):
            with pytest.raises(InputError, match=wanted):
                sheet.Sheet.read(path, ",")
        else:
            assert sheet.Sheet.read(path, ",").cells.T.to_dict("list") == wanted, text
            readable += 1
    assert readable > 30


def test_parquet_floats_keep_the_names_that_python_gives_them(tmp_path):
    pd.DataFrame({"c": [12345678901.0, 1e-5, 0.25, None]}).to_parquet(path := tmp_path / "t.pq")
    assert sheet.Sheet.read(path, ",").column("c").tolist() == [
        "12345678901.0",
        "1e-05",
        "0.25",
        "",
    ]


def test_runs_of_spaces_are_one_separator(tmp_path):
    (path := tmp_path / "t.txt").write_text("x  z y\n0 3  0\n6  9 1\n")
    assert sheet.Sheet.read(path, " ").cells.to_numpy().tolist() == [[*"030"], [*"691"]]
