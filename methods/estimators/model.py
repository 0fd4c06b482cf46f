"""A fitted estimator, as a model of the harness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness import Model, plain


class EstimatorModel(Model):
    examples_per_call = 5000

    def __init__(
        self,
        estimator: Any,
        classes: Sequence[int],
        n_classes: int,
        input_names: Sequence[str] = (),
    ) -> None:
        """`classes` has the data's class for each of the estimator's, or ABSTAIN if it has none."""
        self.estimator, self.classes, self.n_classes = estimator, list(classes), n_classes
        self.columns = columns_of(estimator, input_names)

    def predict(self, x: Tensor) -> Tensor:
        answers = np.ravel(self.estimator.predict(self._rows(x)))
        places = pd.Index(self.estimator.classes_).get_indexer(pd.Index(answers))
        return torch.tensor(self.classes, device=x.device)[torch.from_numpy(places).to(x.device)]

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
        """Of scikit-learn's own linear classifiers, if they read the inputs in their order."""
        estimator = self.estimator
        linear = type(estimator).__module__.startswith(
            ("sklearn.linear_model", "sklearn.svm._classes")
        )
        linear &= hasattr(estimator, "coef_") and not hasattr(estimator, "support_")
        in_order = list(self.columns.values()) == list(range(len(self.columns)))
        if not (linear and in_order and sorted(self.classes) == list(range(self.n_classes))):
            return None
        weight = np.atleast_2d(estimator.coef_)
        rows = torch.tensor(np.c_[weight, np.broadcast_to(estimator.intercept_, len(weight))])
        rows = pad(rows, (0, 0, int(len(rows) == 1), 0)).double()[np.argsort(self.classes)]
        return rows[:, :-1], rows[:, -1]

    def _rows(self, x: Tensor) -> Any:
        """An array, or a frame of the columns that the estimator knows by name."""
        values = x.flatten(1).numpy(force=True)
        if not self.columns:
            return values
        frame = {}
        for name, source in self.columns.items():
            if isinstance(source, int):
                frame[name] = values[:, source]
            else:  # a category, back from its one-hot inputs
                block = values[:, list(source.values())]
                frame[name] = np.where(
                    block.any(1), np.array(list(source), object)[block.argmax(1)], ""
                )
        return pd.DataFrame(frame)


def columns_of(estimator: Any, input_names: Sequence[str]) -> dict[str, int | dict[str, int]]:
    """For each column that it was fitted on: that input, or one for each of its values."""
    wanted = list(getattr(estimator, "feature_names_in_", ()))
    if all(name == f"Column_{place}" for place, name in enumerate(wanted)):  # as LightGBM has it
        return {}
    if not input_names:
        return {name: place for place, name in enumerate(wanted)}

    def spelled(name: str) -> str:  # as pandas.get_dummies and LightGBM write it
        return plain(name).replace("=", "_").replace(" ", "_")

    places = {spelled(name): place for place, name in enumerate(input_names)}
    columns: dict[str, int | dict[str, int]] = {}
    for name in wanted:
        start = f"{plain(name)}="
        values = {
            n.removeprefix(start): i for i, n in enumerate(input_names) if n.startswith(start)
        }
        if spelled(name) not in places and not values:
            raise ValueError(f"it was fitted on a column '{name}', which is not among the inputs.")
        columns[name] = places.get(spelled(name), values)
    return columns
