import pickle
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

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
    for function in (pickle.loads, dump_svmlight_file):
        skops.io.dump(FunctionTransformer(function), grouped.folder / "m.skops")
        assert "would run other code" in grouped.run("{kind: fitted, path: m.skops}").stderr


def test_the_command_that_converts_a_pickle_works_as_it_is_printed(grouped):
    (grouped.folder / "it's $x.pkl").write_bytes(pickle.dumps(LogisticRegression()))
    said = grouped.run("""{kind: fitted, path: "it's $x.pkl"}""").stderr
    command = said.partition("convert it: python")[2]
    subprocess.run(shlex.quote(sys.executable) + command, shell=True, check=True)
    assert (grouped.folder / "it's $x.skops").exists()


@pytest.mark.parametrize(
    ("names", "weights", "meant"),
    [
        (["fraud", "ok"], {"fraud": 9}, {"fraud": 9}),
        ([1, 2], {1: 9}, {1: 9}),
        ([-1, 1], {"1": 9, "-1": 1}, {1: 9}),
        ([False, True], {True: 9}, {True: 9}),
        (["no", "yes"], {0: 1, 1: 9}, {"yes": 9}),
    ],
)
def test_class_weights_are_of_the_users_own_labels(project, names, weights, meant):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=200)})
    frame["y"] = np.array(names)[(frame.a + random.normal(size=200) > 0).astype(int)]
    frame[:150].to_csv(project.folder / "train.csv", index=False)
    frame[150:].to_csv(project.folder / "test.csv", index=False)
    table = "{kind: table, path: train.csv, test: test.csv, label: y, group: y, standardise: false}"
    project.write("{kind: estimator, object: mine}", dataset=table, threat_model=HULL)
    model = make_pipeline(
        FunctionTransformer(lambda x: x), LogisticRegression(class_weight=weights)
    )
    run_suite(project.suite, project.out, objects={"mine": model})
    own = LogisticRegression(class_weight=meant).fit(frame[["a"]][:150], frame.y[:150])
    assert [names[p] for p in predictions(project)] == own.predict(frame[["a"]][150:]).tolist()


def test_a_class_weight_for_no_class_is_refused(project):
    args = "args: {class_weight: {1: 2, 3: 2}}"
    result = project.run(f"{{kind: estimator, name: sklearn.svm.LinearSVC, {args}}}")
    assert result.exit_code == 2 and "class_weight has the key 3" in result.stderr


def test_a_vote_says_how_many_voters_could_not_be_fitted(project):
    base = "{kind: estimator, name: sklearn.discriminant_analysis.LinearDiscriminantAnalysis}"
    project.run(f"{{kind: dpa, parts: 20, base: {base}}}", audit="{examples: 0}")
    assert "of its 20 voters abstain, as their fits failed" in project.rows()[0]["message"]
