"""A fitted estimator gets the frame that pandas gives, so its answers are its own, row for row."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from harness import Data, report, run_suite
from harness.contracts.given import giving
from harness.data.table import Tabular
from harness.results.store import open_results
from harness.suite.file import SuiteFile
from harness.suite.plan import make_plan

HULL = "{kind: subpopulation_hull, budgets: [0]}"
BALL = "{kind: l2_ball, budgets: [0.1], range: null}"
WORDS, NUMBERS = ["Shift", "site"], ["age", "Body mass", "grade"]


def generated(seed):
    """Gaps, odd spellings, codes, free text, row numbers and a column of groups."""
    random, n = np.random.default_rng(seed), 240
    shifts = [" nights", "days", "Days ", "0.50", "é"][: 3 + seed % 3]
    frame = pd.DataFrame(
        {
            "id": range(n),
            "age": random.normal(40, 10, n).round(seed % 4),
            "Body mass": np.where(random.random(n) < 0.2, np.nan, random.normal(size=n)),
            "grade": random.integers(1, 4, n),
            "member": random.random(n) < 0.5,
            "Shift": np.where(random.random(n) < 0.1, None, random.choice(shifts, n)),
            "site": random.choice(["north", "south"], n),
            "note": [f"{i} of {random.choice(['good', 'bad'])}" for i in range(n)],
        }
    )
    score = (frame.age - 40) / 10 + 2 * frame["Body mass"].isna() + 2 * (frame.grade == 2)
    score += 2 * (frame.Shift == shifts[0]) - 2 * (frame.site == "north") + frame.member
    frame["y"] = np.array([["no", "yes"], [1, 2], [9, 10]][seed % 3])[(score > 0.9).astype(int)]
    return frame[random.permutation(frame.columns)]


def saved(project, frame, suffix="csv"):
    """Both files, as pandas reads them back."""
    for name, rows in (("train", frame[:160]), ("test", frame[160:])):
        getattr(rows, f"to_{suffix}")(project.folder / f"{name}.{suffix}", index=False)
        yield getattr(pd, f"read_{suffix}")(project.folder / f"{name}.{suffix}")


def run(project, model, keys="", method="", threat=HULL, suffix="csv", **more):
    files = f"path: train.{suffix}, test: test.{suffix}"
    table = f"{{kind: table, {files}, label: y, group: site, {keys}}}"
    source = "object: m" if not isinstance(model, str) else f"path: {model}"
    project.write(
        f"{{kind: fitted, {source}, {method}}}", dataset=table, threat_model=threat, **more
    )
    [status] = set(run_suite(project.suite, project.out, objects={"m": model}).status)
    assert status == "ok", project.rows()[0]["message"]
    names = project.results().board.class_names
    return [names[row["prediction"]] for row in project.rows("--examples")]


def pipeline():
    columns = make_column_transformer(
        (OneHotEncoder(), [*WORDS, "grade", "member"]),
        (SimpleImputer(add_indicator=True), ["age", "Body mass"]),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1000))


def fit(library, train, test, folder):
    """A model or its file, and its own answers."""
    read = [*NUMBERS, *WORDS, "member"]
    x, x_test, (names, y) = train[read], test[read], np.unique(train.y, return_inverse=True)
    if library == "pipeline":
        return (model := pipeline().fit(x, train.y)), model.predict(x_test)
    if library == "dummies":
        x = pd.get_dummies(x)
        model = HistGradientBoostingClassifier(max_iter=9).fit(x, train.y)
        return model, model.predict(pd.get_dummies(x_test).reindex(columns=x.columns))
    x, x_test = (rows.astype(dict.fromkeys(WORDS, "category")) for rows in (x, x_test))
    few = {"n_estimators": 9, "n_jobs": 1}
    if library == "lightgbm":
        model = pytest.importorskip(library).LGBMClassifier(**few, verbose=-1).fit(x, y)
        model.booster_.save_model(folder / "m.txt")
        return "m.txt", names[model.predict(x_test)]
    xgboost = pytest.importorskip(library, minversion="3.1")
    model = xgboost.XGBClassifier(**few, enable_categorical=True).fit(x, y)
    model.save_model(folder / "m.json")
    return "m.json", names[model.predict(x_test)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("library", ["pipeline", "dummies", "lightgbm", "xgboost"])
def test_our_predictions_are_the_models_own(project, library, seed):
    suffix = "parquet" if seed == 3 else "csv"
    model, own = fit(library, *saved(project, generated(seed), suffix), project.folder)
    assert len(set(own)) == 2
    keys = f"standardise: {seed % 2 == 0}"
    assert run(project, model, keys, suffix=suffix) == list(map(str, own))


def test_a_witness_is_the_original_row_with_its_numbers_moved(project):
    train, test = saved(project, generated(0))
    model, _ = fit("pipeline", train, test, project.folder)
    audit = "{examples: 6, queries: 60}"
    run(project, model, "standardise: false, inputs: [age, grade]", threat=BALL, audit=audit)
    results = project.results()
    found = results.store.examples(results.records[0].key).dropna(subset="witness")
    assert len(found) == 6
    for index, witness in zip(found["index"], found["witness"], strict=True):
        row, step = test.iloc[[index]], json.loads(witness)["perturbation"][0]
        # The grade is a category to this model, and so stays.
        assert model.predict(row.assign(age=row.age + step)) != model.predict(row)


def test_smoothing_keeps_each_rows_own_cells(project):
    train, test = saved(project, generated(0))
    model, own = fit("pipeline", train, test, project.folder)
    table = "{kind: table, path: train.csv, test: test.csv, label: y, inputs: [grade]}"
    smoothed = "{kind: smoothed, sigma: 3, n: 40, n0: 4, base: {kind: fitted, object: m}}"
    project.write(smoothed, dataset=table, threat_model=BALL, audit="{examples: 0}")
    run_suite(project.suite, project.out, objects={"m": model})
    assert [["no", "yes"][row["prediction"]] for row in project.rows("--examples")] == list(own)


def test_a_linear_model_has_the_weights_of_the_columns_that_it_reads(project):
    train, test = saved(project, generated(0))
    model = LogisticRegression().fit(train[["grade", "age"]], train.y)
    audit = "{examples: 5, queries: 0}"
    run(project, model, threat=BALL, audit=audit)
    units = train[["grade", "age"]].std(ddof=0).to_numpy()
    exact = abs(model.decision_function(test[["grade", "age"]])) / np.hypot(*model.coef_[0] * units)
    found = {r["index"]: r["attacked_radius"] for r in project.rows("--examples")}
    found = {index: radius for index, radius in found.items() if radius}
    assert len(found) == 5 and np.allclose(list(found.values()), exact[list(found)], rtol=1e-2)


def test_a_text_pipeline_gets_the_texts(project):
    frame = generated(0)
    train, test = saved(project, frame.assign(y=frame.note.str.endswith("good")))
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train.note, train.y)
    assert run(project, model, "text: note") == list(map(str, model.predict(test.note)))


def test_what_matches_only_by_position_is_refused_until_it_is_named(project):
    train, test = saved(project, generated(0))
    x, x_test = (pd.get_dummies(rows[["Shift", "age"]]).astype(float) for rows in (train, test))
    model = LogisticRegression().fit(x.to_numpy(), train.y == "no")
    model.classes_ = np.arange(2)
    with pytest.raises(ValueError, match=r"only by position.*'columns'"):
        run(project, model)
    columns = f"columns: {json.dumps(list(x.columns))}"
    with pytest.raises(ValueError, match=r"only by position.*'classes'"):
        run(project, model, method=columns)
    own = np.array(["yes", "no"])[model.predict(x_test.to_numpy())]
    assert run(project, model, method=f"{columns}, classes: ['yes', 'no']") == list(own)


def test_a_model_that_reads_row_numbers_or_the_label_is_refused(project):
    train, _ = saved(project, generated(1).sort_values("y").assign(id=range(240)).sample(frac=1))
    for column, why in (("id", "gives the class away"), ("y", "is the label")):
        with pytest.raises(ValueError, match=f"reads the column '{column}'.*{why}"):
            run(project, LogisticRegression().fit(train[[column]], train.y))


def test_a_split_of_the_table_that_it_may_have_seen_earns_no_rank(project):
    train, _ = saved(project, generated(0))
    model, path = LogisticRegression().fit(train[["age"]], train.y), project.folder / "train.csv"
    with pytest.raises(ValueError, match="may have been fitted on"):
        report(path, model, project.out, label="y", group="site")
    smoothed = "{kind: smoothed, sigma: 1, n: 50, base: {kind: fitted, object: m}}"
    for unseen in (False, True):
        table = f"{{kind: table, path: train.csv, label: y, inputs: age, unseen: {unseen}}}"
        project.write(smoothed, dataset=table, threat_model=BALL, audit="{examples: 0}")
        run_suite(project.suite, project.out, objects={"m": model})
        [results] = open_results(project.out)
        assert ("test_rows" in results.records[0].uses) != unseen
        assert ("may have been fitted on the test rows. Give" in project.page()) != unseen


def test_a_column_that_the_test_file_lacks_is_not_taken_for_gaps(project):
    train, test = saved(project, generated(0))
    test.drop(columns="age").to_csv(project.folder / "test.csv", index=False)
    model = HistGradientBoostingClassifier(max_iter=2).fit(train[["age"]], train.y)
    with pytest.raises(ValueError, match="'age', which the test file lacks"):
        run(project, model)


def test_a_pair_of_tables_is_matched_by_name(project):
    train, _ = saved(project, generated(0)[["age", "grade", "y"]])
    model = LogisticRegression().fit(train[["grade", "age"]], train.y)
    source, target = (f"{{kind: table, path: {name}.csv, label: y}}" for name in ("train", "test"))
    pair = f"{{kind: pair, source: {source}, target: {target}}}"
    project.write(
        "{kind: fitted, object: m}", dataset=pair, threat_model=BALL, audit="{examples: 0}"
    )
    run_suite(project.suite, project.out, objects={"m": model})
    tested = Tabular(path=project.folder / "test.csv", label="y").frames().test
    own, rows = model.predict(tested[["grade", "age"]]), project.rows("--examples")
    assert rows and all(["no", "yes"][row["prediction"]] == own[row["index"]] for row in rows)


@pytest.mark.parametrize("odd", ["inf", "?"])
def test_one_odd_training_cell_does_not_shield_its_column_from_attacks(project, odd):
    frame = generated(0)[["age", "site"]].assign(y=lambda rows: rows.age > 40)
    cleaned = FunctionTransformer(lambda rows: rows.apply(pd.to_numeric, errors="coerce"))
    model = make_pipeline(cleaned, LogisticRegression()).fit(frame[["age"]], frame.y)
    frame["age"] = [odd, *frame.age[1:]]
    _, test = saved(project, frame)
    run(project, model, "standardise: false", threat=BALL, audit="{examples: 3, queries: 100}")
    found = {r["index"]: r["attacked_radius"] for r in project.rows("--examples")}
    errors = [radius - abs(test.age[index] - 40.5) for index, radius in found.items() if radius]
    assert len(errors) == 3 and max(map(abs, errors)) < 0.5


def test_a_gap_in_the_training_file_leaves_the_test_files_types_alone(project):
    frame = generated(0)[["grade", "site"]].assign(y=lambda rows: rows.grade == 2)
    words = FunctionTransformer(lambda rows: rows.astype(str))
    model = make_pipeline(words, OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(frame[["grade"]], frame.y)
    dummies = LogisticRegression().fit(pd.get_dummies(frame.grade, "grade"), frame.y)
    _, test = saved(
        project, frame.assign(grade=[None, *frame.grade[1:]]).astype({"grade": "Int64"})
    )
    assert run(project, model) == run(project, dummies) == list(map(str, test.y))


def test_what_only_looks_like_a_match_is_refused(project):
    frame = generated(0)[["age", "grade", "site"]].assign(y=lambda rows: rows.grade)
    train, _ = saved(project, frame)
    dummies = pd.get_dummies(train[["site"]]).assign(site_count=train.age)
    for model, keys, cause in [
        (LogisticRegression().fit(train[["grade"]], train.y - 1), "classes: [1, 2]", "'classes'"),
        (LogisticRegression().fit(frame.values[:, :2], frame.y), "inputs: [grade, age]", "orders"),
        (LogisticRegression().fit(dummies, train.y), "", "'site_count', which the table lacks"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(project, model, keys)


def test_a_shift_of_the_numbers_leaves_a_rows_words_alone(project):
    frame = generated(0)[["age", "grade", "site"]].assign(y=lambda rows: rows.site)
    _, _ = saved(project, frame)
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(frame[["site"]], frame.y)
    run(project, model, threat="{kind: latent_shift, budgets: [0, 2]}")
    assert {row["attacked"] for row in project.rows()} == {1}


def test_the_weights_behind_a_linear_certificate_give_the_models_own_margins(project):
    train, test = saved(project, generated(0))
    model = LogisticRegression().fit(train[["grade", "age"]], train.y)
    run(project, model)
    with giving({"m": model}):
        [job] = make_plan(SuiteFile.read(project.suite)).jobs
    data = job.source.load(0).for_fitted
    names = {key: getattr(data, key) for key in ("class_names", "input_names", "cells")}
    given = Data(x=data.train.x, y=data.train.y, n_classes=2, seed=0, **names)
    weight, bias = job.entry.method.fit(given).affine()
    margins = (data.test.x @ weight.T + bias).diff()[:, 0]
    assert np.allclose(margins, model.decision_function(test[["grade", "age"]]), 0, 1e-9)
