"""Label-free feature steps. Importing this package registers their kinds."""

from harness.features import linear, pretrained
from harness.features.step import Step, extract

__all__ = ["Step", "extract", "linear", "pretrained"]
