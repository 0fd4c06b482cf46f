"""Reads a fitted estimator from the formats that run no code."""

import shlex
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from harness import InputError

LIBRARIES = {".skops": "skops.io", ".json": "xgboost", ".ubj": "xgboost", ".txt": "lightgbm"}
# Beside what skops trusts, by module. A whole package has functions that write files.
TRUSTED = {
    "collections": "OrderedDict defaultdict",
    "functools": "partial",  # of a function that must be trusted itself
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier",
    "numpy": "dtype",
    "sklearn._loss._loss": "CyExponentialLoss CyHalfBinomialLoss CyHalfMultinomialLoss",
    "sklearn._loss.link": "HalfLogitLink Interval LogitLink MultinomialLogit",
    "sklearn._loss.loss": "ExponentialLoss HalfBinomialLoss HalfMultinomialLoss",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "_RemainderColsList make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": "ConstantKernel DotProduct Matern Product RBF Sum",
    "sklearn.linear_model._sgd_fast": "Hinge Log ModifiedHuber SquaredHinge",
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score brier_score_loss f1_score log_loss "
        "matthews_corrcoef precision_score recall_score"
    ),
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._scorer": "_CurveScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._split": (
        "GroupKFold KFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
        "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
    ),
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils.validation": "check_array",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRFClassifier",
}
CONVERT = "import joblib, skops.io, sys; skops.io.dump(joblib.load(sys.argv[1]), sys.argv[2])"


def load_estimator(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    if path.suffix in (".joblib", ".pickle", ".pkl", ".sav"):
        command = shlex.join(["python", "-c", CONVERT, str(path), str(path.with_suffix(".skops"))])
        raise InputError(
            f"{path} is a pickle, which runs code when it is loaded. If you trust it, convert it: "
            + command
        )
    if path.suffix not in LIBRARIES:
        raise InputError(f"{path} must be .skops, XGBoost's .json or .ubj, or LightGBM's .txt.")
    try:
        library = import_module(LIBRARIES[path.suffix])
    except ImportError as error:
        raise InputError(f"{path} needs a library: pip install {error.name}.") from error
    try:
        return _read(library, path)
    except InputError:
        raise
    except Exception as error:  # each library raises its own type
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is no classifier of {library.__name__} ({cause}).") from error


def _read(library: Any, path: Path) -> Any:
    if path.suffix == ".skops":
        unknown = library.get_untrusted_types(file=path)
        listed = {f"{module}.{name}" for module, own in TRUSTED.items() for name in own.split()}
        if others := sorted(set(unknown) - listed):
            raise InputError(
                f"{path} would run other code: {', '.join(others)}. If you trust that, load it "
                "yourself and pass the model from Python."
            )
        return library.load(path, trusted=unknown)
    if path.suffix == ".txt":
        return LightGbm(library.Booster(model_file=path))
    estimator = library.XGBClassifier()
    estimator.load_model(path)
    return estimator


@dataclass
class LightGbm:
    """A booster with scikit-learn's interface, which its own file leaves out."""

    booster_: Any

    def __post_init__(self) -> None:
        if self.booster_.params.get("objective") not in ("binary", "multiclass", "multiclassova"):
            raise ValueError("its objective is not binary or multiclass")
        self.classes_ = np.arange(max(self.booster_.num_model_per_iteration(), 2))
        self.feature_names_in_ = self.booster_.feature_name()

    def predict_proba(self, x: Any) -> Any:
        chances = self.booster_.predict(x)
        return np.c_[1 - chances, chances] if chances.ndim == 1 else chances

    def predict(self, x: Any) -> Any:
        return self.predict_proba(x).argmax(1)
