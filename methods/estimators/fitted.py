from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import model_validator

from harness import ABSTAIN, Data, DataPath, Given, InputError, Method, Task, class_order, register
from harness.methods.estimators.files import content_hash, load_estimator
from harness.methods.estimators.model import EstimatorModel


@register("fitted")
class Fitted(Method):
    """A classifier with scikit-learn's interface that was fitted elsewhere, as it is."""

    is_fitted = True
    runs_other_code = True

    path: DataPath | None = None
    """The saved estimator, beside the suite or in HARNESS_DATA_DIR; give this or `object`."""
    object: Given | None = None
    """The key of a fitted estimator in the `objects` passed to `harness.run_suite`."""

    @model_validator(mode="after")
    def _one_source(self) -> "Fitted":
        if (self.path is None) == (self.object is None):
            raise InputError("give either a 'path' or an 'object'.")
        if not hasattr(self.estimator, "classes_"):
            raise InputError(
                "it is no fitted classifier. An unfitted one has the kind 'estimator'."
            )
        return self

    @property
    def estimator(self) -> Any:
        if self.path:
            return _loaded(self.path, self.path.is_file() and self.path.stat().st_mtime_ns)
        return self.object and self.object.value

    def params(self, defaults: bool = True) -> dict[str, Any]:
        named = (
            {"object": f"{self.object.name}@{content_hash(self.estimator)}"} if self.object else {}
        )
        return super().params(defaults) | named

    def check(self, task: Task) -> None:
        self._model(task).predict(torch.ones(1, *task.raw_shape, dtype=torch.float64, device="cpu"))

    def fit(self, train: Data) -> EstimatorModel:
        return self._model(train)

    def _model(self, data: Task | Data) -> EstimatorModel:
        own = list(self.estimator.classes_)
        if order := class_order(own, data.class_names):
            classes = [order.index(n) if n in order else ABSTAIN for n in range(len(own))]
        elif np.array_equal(own, range(data.n_classes)):  # numbers, in the order of sorted names
            classes = list(range(data.n_classes))
        else:
            raise ValueError(
                f"its classes are {', '.join(map(str, own[:20]))}, and the data's are "
                f"{', '.join(data.class_names[:20])}. Give them the same names."
            )
        return EstimatorModel(self.estimator, classes, data.n_classes, data.input_names)


@lru_cache(maxsize=4)
def _loaded(path: Path, changed: int) -> Any:
    return load_estimator(path)
