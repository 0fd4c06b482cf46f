"""A classifier's answers on held-out examples, in a form that counts can rest on."""

import pandas as pd
import torch
from torch import Tensor

from harness.contracts.method import Model
from harness.contracts.trial import ContractError, Trial
from harness.data import Split
from harness.results.records import Figure
from harness.utils.cache import seed_from
from harness.utils.intervals import clopper_pearson

REPEATED = 1000  # examples that are predicted a second time
ON_TARGET = "Target accuracy"
ON_SOURCE = "Source accuracy"


def predictions(trial: Trial, model: Model, x: Tensor) -> Tensor:
    """Counts bound an error rate only if each answer depends on its own example alone.

    So the examples come in an order that says nothing of their labels or groups, and some come
    again among other neighbours.
    """
    generator = torch.Generator().manual_seed(seed_from("order", len(x)))
    order = torch.randperm(len(x), generator=generator)
    prediction = trial.predict(model, x[order])[order.argsort()]
    # Batches of like predictions, which is as unlike the first ones as can be.
    again = order[:REPEATED][prediction[order[:REPEATED]].argsort(stable=True)]
    repeated = torch.cat([trial.predict(model, x[rows]) for rows in again.chunk(8)])
    # Rounding varies with the batch, and may tip an example that lies on the boundary.
    if (changed := int((repeated != prediction[again]).sum())) > len(again) // 200:
        raise ContractError(
            f"not reproducible: predict() changed {changed} of {len(again)} answers when asked "
            "again in other batches. An answer must depend on its own example alone."
        )
    return prediction


def accuracy(name: str, correct: Tensor) -> Figure:
    hits, count = int(correct.sum()), len(correct)
    interval = clopper_pearson(hits, count)
    return Figure(name=name, unit="share", value=hits / count, interval=interval)


def example_table(test: Split, prediction: Tensor, labelled: bool = True) -> pd.DataFrame:
    columns = {"index": test.index, "label": test.y if labelled else None}
    columns |= {"prediction": prediction, "group": test.group}
    return pd.DataFrame({k: v.numpy() for k, v in columns.items() if v is not None})
