"""Collects a classifier's predictions on held-out examples, and checks their independence."""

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


def predictions(trial: Trial, model: Model, x: Tensor) -> Tensor:
    """Predicts, and checks that each answer depends on its own example alone, as the bounds need.

    The examples are shuffled, to hide labels and groups, and some are repeated in other batches.
    """
    generator = torch.Generator().manual_seed(seed_from("order", len(x)))
    order = torch.randperm(len(x), generator=generator)
    prediction = trial.predict(model, x[order])[order.argsort()]
    # Batch equal predictions together, to differ as much as possible from the first batches.
    again = order[:REPEATED][prediction[order[:REPEATED]].argsort(stable=True)]
    repeated = torch.cat([trial.predict(model, x[rows]) for rows in again.chunk(8)])
    # Rounding varies with the batch, and may tip an example that lies on the boundary.
    if (changed := int((repeated != prediction[again]).sum())) > len(again) // 200:
        raise ContractError(
            f"not reproducible: predict() changed {changed} of {len(again)} answers when asked "
            "again in other batches. An answer must depend on its own example alone."
        )
    return prediction


def accuracy(name: str, correct: Tensor, unit: Tensor | None = None) -> Figure:
    """The interval takes the examples of one unit to be all right or all wrong (Kish, 1965)."""
    hits, count = int(correct.sum()), len(correct)
    worth = 1 if unit is None else count / int(unit.unique(return_counts=True)[1].square().sum())
    interval = clopper_pearson(worth * hits, worth * count)
    return Figure(name=name, unit="share", value=hits / count, interval=interval)


def example_table(test: Split, prediction: Tensor, labelled: bool = True) -> pd.DataFrame:
    columns = {"index": test.index, "label": test.y if labelled else None}
    columns |= {"prediction": prediction, "group": test.group}
    return pd.DataFrame({k: v.numpy() for k, v in columns.items() if v is not None})
