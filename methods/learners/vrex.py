from pydantic import NonNegativeFloat
from torch import Tensor

from harness import register
from harness.methods.learners.batches import Batch
from harness.methods.learners.learner import Penalised
from harness.threat_models import Interventions, ShiftInterventions, SubpopulationHull


@register(
    "vrex",
    defends=[Interventions, ShiftInterventions, SubpopulationHull],
    uses=["group_labels"],
    citation="Krueger et al., 2020",
    paper="https://arxiv.org/abs/2003.00688",
)
class Vrex(Penalised):
    """V-REx: the environments' risks should have no variance."""

    takes_regression = True

    lam: NonNegativeFloat = 10.0
    """The weight of the variance of the environments' risks."""

    def penalty(self, batch: Batch) -> Tensor:
        return batch.by_group(batch.losses).var(correction=0)
