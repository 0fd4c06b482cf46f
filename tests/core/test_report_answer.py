"""The figures of `harness report`: against the model itself, on new data, and as a gate."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import harness as library
from harness.leaderboard.gate import Requirement
from harness.utils.intervals import clopper_pearson
from support import harness

INPUTS = ["income", "age", "visits"]
HULL = "subpopulation_hull"


def people(count, seed, poorer=0.0, east=0.2):
    """The label is noisy where income is near 50,000, and noisier in the east."""
    draw = np.random.default_rng(seed)
    z = draw.normal(size=(count, 2)) * [1 - poorer / 2, 1]
    site = np.where(draw.random(count) < east, "<east>", "west.1")
    noise = draw.logistic(size=count) * np.where(site == "<east>", 0.6, 0.25)
    return pd.DataFrame(
        {
            "income": (50_000 + 20_000 * z[:, 0]).round(),
            "age": (40 + 10 * z[:, 1]).round(1),
            "visits": draw.integers(0, 5, count),
            "month": seed,
            "site": site,
            "y": np.where(z[:, 0] + 0.2 * z[:, 1] + noise > 0, "yes", "no"),
        }
    )


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test = people(1500, 1), people(2500, 2)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    return train, test


def report(model, **options):
    keys = {"label": "y", "group": "site", "test": "test.csv", "threats": HULL} | options
    page = library.report("train.csv", model, **{k: v for k, v in keys.items() if v is not None})
    return json.loads(page.with_name("report.json").read_bytes()), page.read_text("utf-8")


def boosted(train):
    return HistGradientBoostingClassifier(max_iter=15, max_depth=3).fit(train[INPUTS], train["y"])


def test_the_figures_are_those_of_the_model_itself(tables):
    train, test = tables
    figures, page = report(model := boosted(train), threats=None)
    right = model.predict(test[INPUTS]) == test["y"]
    east = right[test["site"] == "<east>"]
    assert figures["version"] == 1 and figures["model"] == "HistGradientBoostingClassifier"
    assert figures["accuracy"]["value"] == pytest.approx(right.mean())
    assert figures["accuracy"]["interval"] == pytest.approx(clopper_pearson(right.sum(), 2500))
    worst = figures["worst_group"]
    assert (worst["name"], worst["n"]) == ("<east>", len(east))
    assert worst["value"] == pytest.approx(east.mean())
    assert worst["value"] - 0.08 < worst["certified"] < worst["interval"][0]
    ran = {kind for kind, threat in figures["threats"].items() if threat["status"] == "ok"}
    assert ran == {HULL, "latent_shift", "l2_ball", "linf_ball"}
    for threat in map(figures["threats"].get, ran - {HULL}):
        ends = [threat["clean"]["value"], *(each["attacked"] for each in threat["budgets"])]
        assert ends == sorted(ends, reverse=True) and ends[-1] < ends[0]
    assert figures["worst_threat"] == "linf_ball" and "25% of a column&#39;s spread" in page
    # One file, which quotes no example and takes no group's name as markup.
    assert not re.search(r"<(script|east)|(src|href)=\"(?!data:)|income=", page)
    assert page.index("&lt;east&gt;") < page.index("What to do next") < page.index("Not tested")


class Counted(ClassifierMixin, BaseEstimator):
    calls = ()

    def fit(self, x, y):
        self.classes_, Counted.seen = np.unique(y), np.array(x)
        return self

    def predict(self, x):
        Counted.calls += (len(x),)
        return self.classes_[1 * (np.asarray(x)[:, 0] > 50_000)]


def test_a_radius_is_in_spreads_and_the_model_gets_the_files_numbers(tables):
    train, test = tables
    Counted.calls = ()
    figures, _ = report(Counted(), drop="month", threats="linf_ball")
    assert len(Counted.calls) < 60
    assert np.array_equal(Counted.seen[:, [0, 2]], train[["income", "visits"]])
    found = library.load_results("report", examples=True).dropna(subset="attacked_radius")
    exact = (test["income"][found["index"]] - 50_000).abs() / train["income"].std(ddof=0)
    assert len(found) == figures["threats"]["linf_ball"]["clean"]["n"] == 300
    ratios = found["attacked_radius"].to_numpy() / exact.to_numpy()
    assert ratios.min() > 1 - 1e-9 and np.median(ratios) < 1.02


@pytest.mark.parametrize(("kind", "order"), [("l2_ball", 2), ("linf_ball", 1)])
def test_the_batched_attack_nears_a_linear_models_exact_radius(tables, kind, order):
    train, test = tables
    model = LogisticRegression(max_iter=1000).fit(train[INPUTS], train["y"])
    report(model, threats=kind)
    found = library.load_results("report", examples=True).dropna(subset="attacked_radius")
    slope = np.linalg.norm(model.coef_[0] * train[INPUTS].std(ddof=0), order)
    exact = abs(model.decision_function(test[INPUTS].iloc[found["index"]])) / slope
    ratios = found["attacked_radius"].to_numpy() / exact
    assert len(found) == 300 and ratios.min() > 1 - 1e-9 and ratios.max() < 1.05


@pytest.mark.parametrize("fitted", [True, False])
def test_trees_get_an_estimate_and_a_bound_on_unlabelled_rows(tables, fitted):
    train, _ = tables
    new = people(3000, 3, poorer=1, east=0.3)
    new.drop(columns="y").to_csv("new.csv", index=False)
    model = boosted(train) if fitted else DecisionTreeClassifier(max_depth=4)
    figures, page = report(model, target="new.csv", drop=None if fitted else "month")
    model = model if fitted else model.fit(train[INPUTS], train["y"])
    target, true = figures["target"], model.score(new[INPUTS], new["y"])
    low, high = target["interval"]
    assert low < true < high < figures["accuracy"]["value"] and high - low < 0.1
    assert 0.3 < target["certified"] < true and target["too_far"] is False
    assert list(target["columns"]) == ["income"]
    assert target["groups"]["<east>"]["target"] == pytest.approx((new["site"] == "<east>").mean())
    assert "rests on an assumption" in page

    # Labels in the file are never read.
    new.assign(y="no").to_csv("new.csv", index=False)
    assert report(model, target="new.csv", drop="month")[0]["target"]["value"] == pytest.approx(
        target["value"], abs=1e-9 if fitted else 0.01
    )


def test_a_target_that_is_too_far_or_lacks_a_column(tables):
    train, _ = tables
    new = people(500, 3)
    new.assign(age=new["age"] * 12).to_csv("new.csv", index=False)
    with pytest.raises(library.RequirementError, match="The figure is missing"):
        report(model := boosted(train), target="new.csv", require="target.value>0")
    target = json.loads(Path("report/site/report.json").read_bytes())["target"]
    assert target["too_far"] and target["interval"] is None and list(target["columns"]) == ["age"]
    new.drop(columns="age").to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match=r"new\.csv has no column 'age'"):
        report(model, target="new.csv")
    assert report(model)[0]["target"]["name"] is None  # nothing is left of the earlier one


def test_a_folder_of_unlabelled_images(tmp_path):
    draw = np.random.default_rng(0)
    for number in range(260):
        folder = f"old/{'ab'[number % 2]}" if number < 200 else "new/deep"
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        pixels = draw.integers(0, 150, (3, 3)) + 100 * (number % 2)
        Image.fromarray(pixels.astype("u1")).save(tmp_path / folder / f"{number}.png")
    flags = "--target", tmp_path / "new", "--threats", HULL, "--out", tmp_path / "out"
    result = harness("report", tmp_path / "old", *flags, "--require", "target.value>0.8")
    assert result.exit_code == 0 and "Worst class" in result.stdout
    assert json.loads((tmp_path / "out/site/report.json").read_bytes())["target"]["n"] == 60


@pytest.mark.parametrize(
    ("require", "status"),
    [
        (["accuracy.value>=0.7", "groups.west.1.interval[0] > 80%", "worst_group.n<1000"], 0),
        (["accuracy.value>=0.7", "worst_group.certified>=0.9"], 1),
        (["target.certified>=0"], 1),
        (["threats.poisoning.attacked!=0.5"], 1),
        (["worst_group.certifed>=0.7"], 2),
        (["groups.north.value>=0.7"], 2),
        (["accuracy>=0.7"], 2),
    ],
)
def test_the_exit_status(tables, require, status):
    flags = [word for text in require for word in ("--require", text)]
    command = "report", "train.csv", "--label", "y", "--group", "site", "--threats", HULL
    assert harness(*command, *flags).exit_code == status


@pytest.mark.parametrize(
    "text", ["a.value", "a.value=1", "a.value>=nan", "a.value>=high", "a.name>3", "a.value.0>1"]
)
def test_a_requirement_that_makes_no_sense(text):
    with pytest.raises(ValueError, match="--require"):
        Requirement.parse(text).check({"a": {"value": 0.5, "name": "x"}})


def test_without_groups_no_worst_group_passes_and_refits_are_off(tables):
    with pytest.raises(library.RequirementError, match="is missing"):
        report(None, group=None, require=["worst_group.certified>=0"])
    figures, page = report(None, group=None, threats=None, require=["worst_class.certified>=0.7"])
    assert figures["requirements"][0]["holds"] and figures["worst_group"]["name"] is None
    assert figures["threats"]["label_flips"]["status"] == "off" and "--threats label_flips" in page
    with pytest.raises(ValueError, match="Did you mean 'poisoning'"):
        report(None, threats="poisonning")


def test_a_held_out_group_is_counted_on_its_own_rows(tables):
    figures, _ = report(None, test=None, test_group="<east>")
    assert list(figures["groups"]) == ["<east>"] and figures["worst_group"]["certified"] > 0.6


def as_text(frame):
    return frame.astype(str)


def test_each_file_keeps_its_own_words_and_types(tables):
    train, test = (
        rows.assign(rich=np.where(rows["income"] > 5e4, "rich", "poor")) for rows in tables
    )
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(FunctionTransformer(as_text), encoder, LogisticRegression())
    model.fit(train[["rich", "visits"]], train["y"])
    new = test.sample(600, random_state=0)

    new.assign(visits=new["visits"].mask(np.arange(600) == 0)).to_csv("new.csv", index=False)
    figures, _ = report(model, target="new.csv")
    assert figures["target"]["value"] == pytest.approx(figures["accuracy"]["value"], abs=0.03)
    new.replace({"rich": {"poor": "POOR", "rich": 7}}).to_csv("new.csv", index=False)
    assert report(model, target="new.csv")[0]["target"]["distance"] == 1
    new.replace({"rich": {"poor": " poor"}}).to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match="Remove the spaces"):
        report(model, target="new.csv")

    # The model's own error quotes a cell, and the page must not.
    encoder.handle_unknown = "error"
    new.assign(rich=np.where(np.arange(600) == 300, "Alice", new["rich"])).to_csv(
        "new.csv", index=False
    )
    figures, page = report(model, target="new.csv")
    assert figures["failures"] and "Alice" not in page + json.dumps(figures)


def test_what_was_not_measured_never_passes(tables):
    train, test = tables
    test[:20].to_csv("new.csv", index=False)
    test[test["y"] == "yes"].to_csv("test.csv", index=False)
    figures, _ = report(boosted(train), target="new.csv")
    assert figures["target"]["too_far"] is figures["target"]["separation"] is None
    assert figures["worst_class"]["certified"] == 0


@pytest.mark.parametrize(
    ("path", "other", "misspelt"),
    [("threats.l2_ball.status", "refuted", "refutd"), ("worst_group.name", "south", "sooth")],
)
def test_a_misspelt_value_does_not_pass_as_unequal(path, other, misspelt):
    figures = {"threats": {"l2_ball": {"status": "ok"}}, "worst_group": {"name": "north"}}
    figures["groups"] = {"north": {}, "south": {}}
    assert Requirement.parse(f"{path}!={other}").check(figures)[0]
    with pytest.raises(ValueError, match=f"never '{misspelt}'.*{other}"):
        Requirement.parse(f"{path}!={misspelt}").check(figures)
