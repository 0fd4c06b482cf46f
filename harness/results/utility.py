"""How useful a predictor is with no adversary, beside the best constant one."""

import numpy as np
import pandas as pd

from harness.results.records import Utility
from harness.utils.intervals import TAIL, Floats, clopper_pearson, lower_bound, upper_bound

CLEAN = "Clean accuracy"
ON_TARGET = "Target accuracy"
ON_SOURCE = "Source accuracy"


def accuracy(table: pd.DataFrame, name: str = CLEAN) -> Utility:
    """Accuracy, beside that of always naming the commonest class. An abstention is wrong."""
    hits = int((table["prediction"] == table["label"]).sum())
    return Utility(
        name=name,
        value=hits / len(table),
        interval=clopper_pearson(hits, len(table)),
        trivial=float(table["label"].value_counts().max() / len(table)),
    )


def balanced_accuracy(table: pd.DataFrame) -> Utility:
    """The mean of the classes' accuracies, which is 1 / classes for any constant classifier."""
    by_class = (table["prediction"] == table["label"]).groupby(table["label"])
    hits, sizes = (np.array(each, dtype=np.float64) for each in (by_class.sum(), by_class.size()))
    value = float(np.mean(hits / sizes))
    # The mean of the classes' own bounds is cautious: a few lucky answers show nothing.
    low, high = (float(bound(hits, sizes, TAIL).mean()) for bound in (lower_bound, upper_bound))
    interval = low, high
    return Utility(name="Balanced accuracy", value=value, interval=interval, trivial=1 / len(sizes))


def explained_variance(score: Floats, truth: Floats, name: str) -> Utility:
    """R², which is 0 for the best constant. The interval is normal, for the paired gains."""
    variance = float(truth.var()) or 1
    gains = ((truth - truth.mean()) ** 2 - (truth - score) ** 2) / variance
    value, margin = float(gains.mean()), 1.96 * float(gains.std()) / len(gains) ** 0.5
    return Utility(
        name=name,
        value=value,
        interval=(value - margin, value + margin),
        trivial=0,
        trivial_answer="predicting a constant",
    )
