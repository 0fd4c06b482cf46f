"""Data sets. Importing this package makes their kinds known."""

from harness.data import arrays, hub, imagenet, standard
from harness.data.dataset import Dataset, Split, Splits, as_float

__all__ = ["Dataset", "Split", "Splits", "arrays", "as_float", "hub", "imagenet", "standard"]
