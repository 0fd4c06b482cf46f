from pkgutil import resolve_name
from typing import Any, ClassVar

import torch
from pydantic import Field, model_validator
from torch import Tensor

from harness import Data, Given, InputError, Method, Model, register
from harness.methods.estimators.files import content_hash
from harness.methods.estimators.model import EstimatorModel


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

    def params(self, defaults: bool = True) -> dict[str, Any]:
        named = (
            {"object": f"{self.object.name}@{content_hash(self.built(0))}"} if self.object else {}
        )
        return super().params(defaults) | named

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
        # Numbered afresh, as XGBoost refuses a gap. Many refuse a single class.
        classes, y = train.y.unique(return_inverse=True)
        if len(classes) == 1:
            return Constant(int(classes))
        estimator = self.built(train.seed).fit(
            train.x.flatten(1).numpy(force=True).copy(), y.numpy(force=True)
        )
        return EstimatorModel(estimator, classes.tolist(), train.n_classes)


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
