"""Label-free feature steps. Importing this package makes their kinds known."""

from harness.features import linear, pretrained
from harness.features.step import Step, extract

__all__ = ["Step", "extract", "linear", "pretrained"]
