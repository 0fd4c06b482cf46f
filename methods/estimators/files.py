"""Reads a fitted estimator from the formats that run no code."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from harness import InputError

LIBRARIES = {".skops": "skops.io", ".json": "xgboost", ".ubj": "xgboost", ".txt": "lightgbm"}
# Beside what skops trusts: the boosters, and containers that they and scikit-learn use.
TRUSTED = (
    *("collections.", "lightgbm.basic.Booster", "lightgbm.sklearn.", "numpy.dtype"),
    *("sklearn.", "xgboost.core.Booster", "xgboost.sklearn."),
)


def load_estimator(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    if path.suffix in (".joblib", ".pickle", ".pkl", ".sav"):
        raise InputError(
            f"{path} is a pickle, which runs code when it is loaded. If you trust it, convert it: "
            f'python -c "import joblib, skops.io; skops.io.dump(joblib.load({str(path)!r}), '
            f'{str(path.with_suffix(".skops"))!r})"'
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
        if others := [name for name in unknown if not name.startswith(TRUSTED)]:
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

    booster: Any

    def __post_init__(self) -> None:
        if self.booster.params.get("objective") not in ("binary", "multiclass", "multiclassova"):
            raise ValueError("its objective is not binary or multiclass")
        self.classes_ = np.arange(max(self.booster.num_model_per_iteration(), 2))
        self.feature_names_in_ = self.booster.feature_name()

    def predict_proba(self, x: Any) -> Any:
        chances = self.booster.predict(x)
        return np.c_[1 - chances, chances] if chances.ndim == 1 else chances

    def predict(self, x: Any) -> Any:
        return self.predict_proba(x).argmax(1)


def content_hash(estimator: Any) -> str:
    return str(import_module("joblib").hash(estimator))[:12]
