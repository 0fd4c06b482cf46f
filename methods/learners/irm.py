import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from harness import register
from harness.methods.learners.batches import Batch
from harness.methods.learners.learner import Penalised
from harness.threat_models import Interventions, ShiftInterventions


@register(
    "irm",
    defends=[Interventions, ShiftInterventions],
    uses=["group_labels"],
    citation="Arjovsky et al., 2019",
    paper="https://arxiv.org/abs/1907.02893",
)
class Irm(Penalised):
    """IRMv1: no environment's risk should fall if the logits are rescaled."""

    takes_regression = True

    lam: NonNegativeFloat = 100.0
    """The weight of the IRMv1 penalty."""

    def penalty(self, batch: Batch) -> Tensor:
        # d/dc CE(c logits, y) at c = 1 is softmax.logits - logit_y.
        logits = batch.logits.T
        if batch.y.is_floating_point():  # d/dc (c s - y)^2 / 2
            slopes = logits[1] * (logits[1] - batch.y)
        else:
            slopes = (batch.log_chances.T.exp() * logits).sum(0) - logits.gather(0, batch.y[None])[
                0
            ]
        if not batch.drawn:
            return batch.by_group(slopes).square().mean()
        # The product of two independent estimates is unbiased, where a square is not.
        odd = torch.arange(len(slopes), device=slopes.device) % 2
        return (batch.by_group(2 * odd * slopes) * batch.by_group(2 * (1 - odd) * slopes)).mean()
