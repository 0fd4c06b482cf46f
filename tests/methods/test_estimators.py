import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from harness import run_suite

HULL = "{kind: subpopulation_hull, budgets: [0]}"
PIPELINE = """{kind: estimator, name: sklearn.pipeline.Pipeline, args: {steps: [
  [scale, {name: sklearn.preprocessing.StandardScaler}],
  [trees, {name: sklearn.ensemble.ExtraTreesClassifier, args: {n_estimators: 2}}]]}}"""


def predictions(project):
    return [row["prediction"] for row in project.rows("--examples")]


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_an_estimator_is_a_method_and_a_base(project, library):
    pytest.importorskip(library)
    few = "n_estimators: 3, n_jobs: 1, min_child_weight: 0"
    base = {
        "sklearn": PIPELINE,
        "xgboost": f"{{kind: estimator, name: xgboost.XGBClassifier, args: {{{few}}}}}",
        "lightgbm": f"{{kind: estimator, name: lightgbm.LGBMClassifier, args: {{{few}, "
        "min_child_samples: 1, verbose: -1}}",
    }[library]
    rows = base, f"{{kind: partition_vote, parts: 5, base: {base}}}"
    assert project.run(*rows, audit="{examples: 1, refits: 6, queries: 0}").exit_code == 0
    assert all(figures["Clean accuracy"] > 0.7 for figures in project.figures())
    assert project.rows(method="partition_vote", budget=0)[0]["certified"] > 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("name: sklearn.svm.Svc", "cannot be imported"),
        ("name: os.system", "no class with scikit-learn's interface"),
        ("name: sklearn.svm.SVR", "is no classifier"),
        ("name: sklearn.svm.SVC, args: {c: 1}", "does not take"),
        ("object: mine", "no object 'mine'"),
    ],
)
def test_a_wrong_estimator_is_refused(project, keys, message):
    result = project.run(f"{{kind: estimator, {keys}}}")
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("suffix", ["skops", "json", "ubj", "txt"])
def test_a_fitted_model_from_a_file_answers_as_it_does_itself(grouped, suffix):
    x, y, path = (
        grouped.arrays["x_train"],
        grouped.arrays["y_train"],
        grouped.folder / f"m.{suffix}",
    )
    if suffix == "skops":
        skops.io.dump(model := LogisticRegression().fit(x, y), path)
    elif suffix == "txt":
        model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=3, n_jobs=1).fit(x, y)
        model.booster_.save_model(path)
    else:
        model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1).fit(x, y)
        model.save_model(path)
    assert grouped.run(f"{{kind: fitted, path: {path.name}}}").exit_code == 0
    assert predictions(grouped) == model.predict(grouped.arrays["x_test"]).tolist()
    refused = grouped.rerun("--set", "threat_model={kind: label_flips, budgets: [1]}")
    assert refused.exit_code == 2 and "fitted already" in refused.stderr


def test_a_file_that_would_run_code_is_refused(grouped):
    (grouped.folder / "m.pkl").write_bytes(pickle.dumps(LogisticRegression()))
    assert "skops.io.dump(joblib.load(" in grouped.run("{kind: fitted, path: m.pkl}").stderr
    skops.io.dump(FunctionTransformer(pickle.loads), grouped.folder / "m.skops")
    assert "would run other code" in grouped.run("{kind: fitted, path: m.skops}").stderr


def test_a_pipeline_from_python_gets_its_own_columns_and_class_names(project):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"City": random.choice(["Bern", "Lyon"], 200), "Age": random.random(200)})
    frame["y"] = np.where((frame.City == "Bern") + frame.Age > 0.8, "10", "9")  # sorted otherwise
    frame.to_csv(project.folder / "t.csv", index=False)
    columns = make_column_transformer((OneHotEncoder(), ["City"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression(C=100)).fit(frame[["Age", "City"]], frame.y)
    table = "{kind: table, path: t.csv, label: y, group: y, standardise: false}"
    project.write("{kind: fitted, object: mine}", dataset=table, threat_model=HULL)
    assert run_suite(project.suite, project.out, objects={"mine": model}).attacked[0] > 0.9
    with pytest.raises(ValueError, match="standardise: false"):
        run_suite(
            project.suite,
            project.out,
            objects={"mine": model},
            overrides="dataset.standardise=true",
        )
