"""Feature steps. Importing this package registers their kinds."""

# ruff: noqa: F401
from harness.features import finetuned, hog, impute, linear, pretrained, simclr, stored, text
from harness.features.step import Step, extract, with_features

__all__ = ["Step", "extract", "with_features"]
