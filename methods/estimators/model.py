"""A fitted estimator, as a model of the harness."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness import Model
from harness.methods.estimators.columns import Columns, names_of


@dataclass(frozen=True)
class FileUnits:
    """Gives inputs as an array, with the threat model's division by their `spread` undone."""

    spread: Tensor | None = None

    def __call__(self, x: Tensor) -> np.ndarray:
        values: np.ndarray = x.flatten(1).numpy(force=True)
        if self.spread is None:
            return values
        values = values * self.spread.numpy(force=True)
        whole = values.round()  # a whole number may be a category's code, and must come back whole
        return np.asarray(np.where(np.isclose(values, whole, rtol=1e-14, atol=0), whole, values))


class EstimatorModel(Model):
    examples_per_call = 5000

    def __init__(
        self,
        estimator: Any,
        classes: Sequence[int],
        n_classes: int,
        columns: Columns | None = None,
        units: FileUnits | None = None,
    ) -> None:
        """`classes` has the data's class for each of the estimator's, or ABSTAIN if it has none."""
        self.estimator, self.classes, self.n_classes = estimator, list(classes), n_classes
        self.columns, self.units = columns, units or FileUnits()

    def predict(self, x: Tensor) -> Tensor:
        return torch.tensor(np.array(self.classes)[self.places(x)], device=x.device)

    def places(self, x: Tensor) -> np.ndarray:
        """Each answer's place among the estimator's own classes."""
        answers = np.ravel(self.estimator.predict(self._rows(x)))
        places = pd.Index(self.estimator.classes_).get_indexer(pd.Index(answers))
        if (places < 0).any():
            raise ValueError(f"it answers {answers[places < 0][0]!r}, which is not in its classes_")
        return np.asarray(places)

    def scores(self, x: Tensor) -> Tensor | None:
        if sorted(self.classes) != list(range(self.n_classes)):
            return None
        if affine := self.affine():
            return x.flatten(1).double() @ affine[0].T.to(x.device) + affine[1].to(x.device)
        if not hasattr(self.estimator, "predict_proba"):
            return None
        chances = torch.as_tensor(self.estimator.predict_proba(self._rows(x)), device=x.device)
        return chances.double().clamp(min=1e-12).log()[:, np.argsort(self.classes)]

    def affine(self) -> tuple[Tensor, Tensor] | None:
        return self._affine

    @cached_property
    def _affine(self) -> tuple[Tensor, Tensor] | None:
        """Of scikit-learn's own linear classifiers. An input that they do not read weighs 0."""
        estimator = self.estimator
        linear = type(estimator).__module__.startswith(
            ("sklearn.linear_model", "sklearn.svm._classes")
        )
        linear &= hasattr(estimator, "coef_") and not hasattr(estimator, "support_")
        if not (linear and sorted(self.classes) == list(range(self.n_classes))):
            return None
        weight = estimator.coef_
        weight = np.atleast_2d(weight.toarray() if hasattr(weight, "toarray") else weight)
        bias = np.broadcast_to(estimator.intercept_, len(weight))
        if self.columns:
            if not (read := self.columns.affine()):
                return None
            weight, bias = weight @ read[0], bias + weight @ read[1]
        elif self.units.spread is not None:
            weight = weight * self.units.spread.numpy(force=True)
        rows = torch.tensor(np.c_[weight, bias])
        rows = pad(rows, (0, 0, int(len(rows) == 1), 0)).double()[np.argsort(self.classes)]
        return rows[:, :-1], rows[:, -1]

    def _rows(self, x: Tensor) -> Any:
        if self.columns:
            return self.columns(x)
        values, names = self.units(x), names_of(self.estimator)
        return pd.DataFrame(values, columns=names) if names else values
