"""p'(v) = min(c p(v), e^(K - spent) q(v)), with the c ≥ 1 that makes it sum to 1.

No token takes `spent` past K, so every response has P' ≤ e^K Q, and so has every event.
"""

import torch
from pydantic import Field
from torch import Tensor

from harness import register
from harness.threat_models import Decoder, NextToken, PhraseEmission


@register("guarded_decoder", certifies=[PhraseEmission])
class GuardedDecoder(Decoder):
    """Follow the model as closely as a running budget of log-ratio to the baseline allows."""

    budget: float = Field(5.0, ge=0, le=500)
    """K, in nats: no response is over e^K times as likely as under the baseline."""

    def log_ratio(self) -> float:
        return self.budget

    def log_probabilities(self, step: NextToken) -> Tensor:
        rooms = (self.budget - step.spent).tolist()
        return torch.stack(list(map(_capped, step.model, step.baseline, rooms)))


def _capped(model: Tensor, baseline: Tensor, room: float) -> Tensor:
    """Find c by Newton's method from 1, exact since the sum is concave and piecewise linear."""
    if room < 1e-12:
        return baseline
    cap, scale = baseline + room, model.new_zeros(())  # ln c
    free_model, free_cap, left = model, cap, 1.0
    while (capped := scale + free_model > free_cap).any():
        left -= float(free_cap[capped].exp().sum())
        free_model, free_cap = free_model[~capped], free_cap[~capped]
        if left <= 0 or not len(free_model):  # only through rounding
            break
        # Rounding in `left` must not lower c, which would uncap a capped token.
        scale = scale.maximum(model.new_tensor(left).log() - free_model.logsumexp(0))
    return (scale + model).minimum(cap)
