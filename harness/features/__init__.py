"""Label-free feature steps. Importing this package registers their kinds."""

from harness.features import hog, impute, linear, pretrained, simclr, text
from harness.features.step import Step, extract

__all__ = ["Step", "extract", "hog", "impute", "linear", "pretrained", "simclr", "text"]
