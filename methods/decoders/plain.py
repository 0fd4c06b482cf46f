import math

from pydantic import Field, PositiveInt
from torch import Tensor

from harness import register
from harness.threat_models import Decoder, NextToken


@register("plain_decoder")
class PlainDecoder(Decoder):
    """Sample from the model, with no guard."""

    temperature: float = Field(1.0, ge=1e-6)
    """The sampling temperature, by which the logits are divided."""
    top_k: PositiveInt | None = None
    """Samples among only so many of the likeliest tokens; null allows all."""

    def log_probabilities(self, step: NextToken) -> Tensor:
        scores = step.model / self.temperature
        if self.top_k:
            least = scores.topk(min(self.top_k, scores.shape[1])).values[:, -1:]
            scores = scores.masked_fill(scores < least, -math.inf)
        return scores.log_softmax(1)
