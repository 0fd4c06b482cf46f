"""The figure by which a benchmark's own leaderboard ranks, where that is not accuracy."""

import pandas as pd

from harness.contracts.splits import Splits
from harness.results.records import Figure


def official_figures(table: pd.DataFrame, data: Splits) -> list[Figure]:
    if not (data.official_metric and "label" in table):
        return []
    (metric, *groups), label, prediction = data.official_metric, table["label"], table["prediction"]
    if metric == "macro_f1":
        from sklearn.metrics import f1_score

        # As WILDS has it: over the classes that the test set has.
        value = f1_score(label, prediction, labels=label.unique(), average="macro", zero_division=0)
        return [Figure(name="Macro F1 (official)", unit="share", value=float(value))]
    assert data.test.group is not None
    by_group = (label == prediction).groupby([data.group_names[g] for g in data.test.group]).mean()
    counted = by_group[by_group.index.isin(groups)]
    worst = float(counted.min()) if len(counted) else None
    return [Figure(name="Worst group (official)", unit="share", value=worst)]
