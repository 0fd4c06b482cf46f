from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, model_validator
from scipy.optimize import linear_sum_assignment

from harness import ABSTAIN, Data, DataPath, Given, InputError, Method, Task, class_order, register
from harness.methods.estimators.columns import Columns
from harness.methods.estimators.files import load_estimator
from harness.methods.estimators.model import EstimatorModel

NAME_THEM = "List the data's name for each of its classes, in its own order, under 'classes'."


@register("fitted")
class Fitted(Method):
    """A classifier with scikit-learn's interface that was fitted elsewhere, as it is."""

    is_fitted = True
    runs_other_code = True

    path: DataPath | None = None
    """The saved estimator, beside the suite or in HARNESS_DATA_DIR; give this or `object`."""
    object: Given | None = None
    """The key of a fitted estimator in the `objects` passed to `harness.run_suite`."""
    columns: list[str] | None = Field(None, min_length=1)
    """The table's columns that it reads, in its order; null matches them by its own names."""
    classes: list[str | int] | None = Field(None, min_length=2)
    """The data's name for each of its classes, in its order; null matches them by name."""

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
            return _loaded(self.path, super().params()["path"])
        return self.object and self.object.value

    def called_modules(self) -> frozenset[str]:
        return super().called_modules() | (
            _modules(self.path, self.params()["path"]) if self.path else set()
        )

    def check(self, task: Task) -> None:
        model = self._model(task)
        if task.cells:
            model.predict(task.cells.x[-1:])
        else:
            model.predict(torch.ones(1, *task.raw_shape, dtype=torch.float64, device="cpu"))
        own, by_position = self.estimator.classes_, self._by_name(task) is None
        # Classes 0, 1 and 2 may stand for 1, 2 and 3, although two of those names match.
        doubtful = (
            ABSTAIN in model.classes and np.array_equal(own, range(len(own))) and task.n_train
        )
        if not self.classes and (by_position or doubtful) and not _answers_in_order(model, task):
            raise ValueError(
                f"its classes are numbers, which can be matched with {_some(task.class_names)} "
                f"only by position, and its answers do not bear that order out. {NAME_THEM}"
            )

    def fit(self, train: Data) -> EstimatorModel:
        return self._model(train)

    def _model(self, data: Task | Data) -> EstimatorModel:
        estimator = self.estimator
        if self.columns and not data.cells:
            raise ValueError("columns are names in a table, and this data set is none.")
        cells, names = data.cells, data.input_names
        columns = Columns(estimator, cells, names, self.columns) if cells else None
        classes = self._by_name(data) or range(data.n_classes)
        return EstimatorModel(estimator, classes, data.n_classes, columns)

    def _by_name(self, data: Task | Data) -> list[int] | None:
        """The data's class for each of its own, or None if they are 0, 1, ... for other names."""
        own = list(self.estimator.classes_)
        if self.classes and len(self.classes) != len(own):
            raise ValueError(f"classes has {len(self.classes)} names, and the model {len(own)}.")
        with suppress(InputError):
            if order := class_order(self.classes or own, data.class_names):
                return [order.index(n) if n in order else ABSTAIN for n in range(len(own))]
        if not self.classes and np.array_equal(own, range(data.n_classes)):
            return None
        raise ValueError(
            f"its classes are {_some(self.classes or own)}, and the data's are "
            f"{_some(data.class_names)}. {NAME_THEM}"
        )


def _answers_in_order(model: EstimatorModel, task: Task) -> bool:
    """Whether no other matching of the classes makes it right on more training examples."""
    if not (task.sample and len(task.sample[1])):
        return False
    counts = np.zeros((len(model.classes), task.n_classes))
    np.add.at(counts, (model.places(task.sample[0]), task.sample[1].numpy()), 1)
    right = sum(counts[own, meant] for own, meant in enumerate(model.classes) if meant != ABSTAIN)
    return bool(right >= counts[linear_sum_assignment(counts, maximize=True)].sum())


def _some(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:20]))


@lru_cache(maxsize=4)
def _loaded(path: Path, content: str) -> Any:
    return load_estimator(path)


@lru_cache(maxsize=64)
def _modules(path: Path, content: str) -> frozenset[str]:
    return Given(path.name, _loaded(path, content)).modules
