import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from harness import register
from harness.methods.learners.batches import Batch, BatchSource
from harness.methods.learners.learner import Learner, Objective
from harness.threat_models import Interventions


@register(
    "dann",
    defends=[Interventions],
    uses=["group_labels"],
    citation="Ganin et al., 2016",
    paper="https://arxiv.org/abs/1505.07818",
)
class Dann(Learner):
    """A discriminator, trained in alternation, should not tell the environment from features."""

    converges = False

    lam: NonNegativeFloat = 1.0
    """The weight of the discriminator's loss, which the features are trained to raise."""
    conditional: bool = False
    """Also gives the discriminator the label, as in C-DANN."""
    discriminator_width: PositiveInt = 32
    """The width of the discriminator's one hidden layer."""
    discriminator_lr: PositiveFloat = 0.01
    """Adam's learning rate for the discriminator."""

    def objective(self, source: BatchSource) -> Objective:
        return AdversarialObjective(self, len(source.shares))


class AdversarialObjective:
    def __init__(self, method: Dann, n_groups: int) -> None:
        self.method, self.n_groups = method, n_groups
        self.discriminator: nn.Module | None = None

    def __call__(self, batch: Batch) -> Tensor:
        features = batch.features.float()
        if self.method.conditional:
            features = torch.cat([features, one_hot(batch.y, batch.logits.shape[1]).float()], 1)
        discriminator = self.discriminator or self._build_discriminator(features)

        def domain_loss(inputs: Tensor) -> Tensor:
            losses = cross_entropy(discriminator(inputs), batch.group, reduction="none")
            return batch.by_group(losses).mean()

        self.optimiser.zero_grad()
        domain_loss(features.detach()).backward()
        self.optimiser.step()
        return batch.by_group(batch.losses).mean() - self.method.lam * domain_loss(features)

    def _build_discriminator(self, features: Tensor) -> nn.Module:
        width = self.method.discriminator_width
        self.discriminator = nn.Sequential(
            nn.Linear(features.shape[1], width, device="cpu"),
            nn.ReLU(),
            nn.Linear(width, self.n_groups, device="cpu"),
        ).to(features.device)
        parameters = self.discriminator.parameters()
        self.optimiser = torch.optim.Adam(parameters, self.method.discriminator_lr, (0.5, 0.9))
        return self.discriminator
