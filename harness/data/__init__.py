"""Data sets. Importing this package registers their kinds."""

# ruff: noqa: F401
from harness.contracts.splits import Split, Splits, as_float
from harness.data import (
    adult,
    arrays,
    assorted,
    blobs,
    clusters,
    colored_mnist,
    counterfactual,
    folders,
    hub,
    imagenet,
    outputs,
    pair,
    readmission,
    standard,
    table,
    wilds,
)
from harness.data.dataset import Dataset, Generated

__all__ = ["Dataset", "Generated", "Split", "Splits", "as_float"]
