"""Results by class, for training sets in which some classes are rare."""

import numpy as np
import pandas as pd

from harness.audit.per_example.figures import median_radius
from harness.contracts.splits import Splits
from harness.results.records import Entry, Report

UNEVEN = 2  # the largest class over the smallest, above which the table is shown
MOST_CLASSES = 200


def by_class(table: pd.DataFrame, data: Splits) -> list[Report]:
    sizes = data.train.y.bincount(minlength=len(data.class_names)).tolist()
    if len(sizes) > MOST_CLASSES or max(sizes) <= UNEVEN * min(sizes):
        return []
    correct = table["prediction"] == table["label"]
    radius = table["certified_radius"].where(correct).fillna(-np.inf).to_numpy()
    rows: list[list[Entry]] = []
    for label, (name, size) in enumerate(zip(data.class_names, sizes, strict=True)):
        if (own := (table["label"] == label).to_numpy()).any():
            median = median_radius(radius[own]).value
            rows.append([name, size, int(own.sum()), float(correct[own].mean()), median])
    return [
        Report(
            title="By class",
            caption="A class has no median radius if under half of it is right and certified.",
            columns=["class", "training examples", "test examples", "accuracy", "median radius"],
            units={"accuracy": "share", "median radius": "budget"},
            rows=rows,
        )
    ]
