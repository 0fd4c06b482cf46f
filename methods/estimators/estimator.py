import re
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field, model_validator
from torch import Tensor

from harness import Data, Given, InputError, Method, Model, Task, class_order, plain, register
from harness.methods.estimators.model import EstimatorModel, FileUnits


@register("estimator")
class Estimator(Method):
    """Any classifier with scikit-learn's interface, fitted on the suite's training set."""

    example: ClassVar = {"name": "sklearn.tree.DecisionTreeClassifier"}
    runs_other_code = True

    name: str | None = None
    """The class's import path, such as sklearn.svm.SVC; give this or `object`."""
    args: dict[str, Any] = Field({})
    """Its keyword arguments; a mapping {name, args} among them is an estimator too."""
    object: Given | None = None
    """The key of an unfitted estimator in the `objects` passed to `harness.run_suite`."""

    @model_validator(mode="after")
    def _can_be_built(self) -> "Estimator":
        if (self.name is None) == (self.object is None):
            raise InputError("give either a 'name', such as sklearn.svm.SVC, or an 'object'.")
        from sklearn.base import is_classifier

        if not is_classifier(estimator := self.built(0)):
            raise InputError(f"{type(estimator).__name__} is no classifier.", "name")
        return self

    def called_modules(self) -> frozenset[str]:
        return Given(self.kind, self.built(0)).modules

    def check(self, task: Task) -> None:
        self._for_labels(self.built(0), task, range(task.n_classes))

    def built(self, seed: int) -> Any:
        from sklearn.base import clone

        if self.object:
            estimator = clone(self.object.value).set_params(**_built(self.args))
        else:
            estimator = _built({"name": self.name, "args": self.args})
        unset = (
            k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None
        )
        return estimator.set_params(**dict.fromkeys(unset, seed % 2**31))

    def fit(self, train: Data) -> Model:
        present, y = (values.numpy(force=True) for values in train.y.unique(return_inverse=True))
        if len(present) == 1:  # many refuse a single class
            return Constant(int(present[0]))
        labels = self._for_labels(estimator := self.built(train.seed), train, present.tolist())
        units = FileUnits(train.spread)
        estimator.fit(units(train.x).copy(), labels[y])
        classes = present[pd.Index(labels).get_indexer(estimator.classes_)]
        return EstimatorModel(estimator, classes.tolist(), train.n_classes, units=units)

    def _for_labels(self, estimator: Any, data: Task | Data, present: Sequence[int]) -> np.ndarray:
        """The labels that it is shown for these classes. Its class weights are keyed likewise."""
        names = data.class_names or list(map(str, range(data.n_classes)))
        labels, params = _as_in_the_file(names)[list(present)], estimator.get_params()
        if any(
            type(part).__module__.startswith("xgboost") for part in [estimator, *params.values()]
        ):
            labels = np.arange(len(labels))  # it takes no others
        for key, weights in params.items():
            if key.endswith("class_weight") and isinstance(weights, dict):
                by_class = dict(
                    zip(_classes_of(list(weights), names), weights.values(), strict=True)
                )
                pairs = zip(labels.tolist(), present, strict=True)
                estimator.set_params(**{key: {label: by_class.get(c, 1) for label, c in pairs}})
        return labels


def _as_in_the_file(names: Sequence[str]) -> np.ndarray:
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
        return np.array(list(map(int, names)))
    if sorted(map(plain, names)) == ["false", "true"]:
        return np.array([plain(name) == "true" for name in names])
    return np.array(names)


def _classes_of(keys: Sequence[object], names: Sequence[str]) -> list[int]:
    """The classes that these keys name or, if none is a name, that they number."""
    orders = [class_order(names, [str(key)]) for key in keys]
    if all(orders):
        return [order[0] for order in orders if order]
    numbers = list(map(str, range(len(names))))
    if not any(orders) and all(str(key) in numbers for key in keys):
        return [int(str(key)) for key in keys]
    raise ValueError(
        f"its class_weight has the key {keys[orders.index(None)]!r}, and the data's classes are "
        f"{', '.join(names[:20])}. Use those."
    )


class Constant(Model):
    def __init__(self, answer: int) -> None:
        self.answer = answer

    def predict(self, x: Tensor) -> Tensor:
        return torch.full((len(x),), self.answer, device=x.device)


def _built(value: Any) -> Any:
    if isinstance(value, list):
        # A pipeline's steps are pairs of a name and an estimator.
        items = list(map(_built, value))
        return (
            tuple(items)
            if items[1:] and isinstance(items[0], str) and hasattr(items[1], "fit")
            else items
        )
    if not isinstance(value, dict):
        return value
    if "name" not in value or value.keys() - {"name", "args"}:
        return {key: _built(item) for key, item in value.items()}
    try:
        cls = resolve_name(value["name"])
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise InputError(f"'{value['name']}' cannot be imported ({error}).", "name") from error
    if not (isinstance(cls, type) and hasattr(cls, "fit") and hasattr(cls, "get_params")):
        raise InputError(f"'{value['name']}' is no class with scikit-learn's interface.", "name")
    try:
        return cls(**{key: _built(item) for key, item in value.get("args", {}).items()})
    except TypeError as error:
        raise InputError(f"{value['name']} does not take these: {error}.", "args") from error
