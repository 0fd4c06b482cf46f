"""Features are trained so that an adversary cannot treat the two domains differently."""

from abc import ABC, abstractmethod
from copy import deepcopy
from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from harness import Data, Method, Network, register, train_loop
from harness.methods.learners.predictor import Classifier, split_head
from harness.methods.tiny import TINY_MLP
from harness.threat_models import UnlabeledTarget, disagreement_loss

DISCRIMINATOR_WIDTH = 64


@register(
    "adversarial_adaptation",
    defends=[UnlabeledTarget],
    uses=["target_training"],
    citation="after Saito et al., 2018, Ganin et al., 2016, and Rosenfeld and Garg, 2023",
    paper="https://arxiv.org/abs/2306.00312",
)
class AdversarialAdaptation(Method):
    """A trained network, tuned further against a critic, a second head or a discriminator."""

    example: ClassVar = {"network": TINY_MLP, "steps": 10}

    network: Network
    """The trained network to start from, which must end in a linear layer."""
    adversary: Literal["critic", "discriminator", "mcd"] = "critic"
    """What the features are trained against: a head that disagrees on the target, a domain
    discriminator, or the two heads of maximum classifier discrepancy.
    """
    loss: Literal["disagreement", "negated"] = "disagreement"
    """The loss that rewards disagreement: that of DIS2, or negated cross-entropy, which with a
    discriminator is DANN's gradient reversal; `mcd` ignores it.
    """
    lam: NonNegativeFloat = 0.1
    """The weight of the adversarial penalty, reached linearly by the last step."""
    steps: PositiveInt = 200
    """Training steps, each of which updates the adversary and then the network."""
    batch_size: PositiveInt = 64
    """Examples from each of the two domains in a step."""
    lr: PositiveFloat = 3e-4
    """Adam's learning rate for the network."""
    adversary_lr: PositiveFloat = 3e-3
    """Adam's learning rate for the adversary."""

    def fit(self, train: Data) -> Classifier:
        target_x = train.target_x
        assert target_x is not None
        # Stay in evaluation mode, so that BatchNorm's statistics are not adapted as well.
        trunk, head = split_head(self.network.load(train), target_x)
        model = nn.Sequential(trunk, head).requires_grad_()
        adversary = ADVERSARIES[self.adversary](head, self.loss)
        adversary_optimiser = torch.optim.Adam(adversary.network.parameters(), self.adversary_lr)

        def loss(step: int) -> Tensor:
            """Update the adversary on a new batch, then return the network's loss against it."""
            rows, others = (
                torch.randint(len(x), (self.batch_size,), device=x.device)
                for x in (train.x, target_x)
            )
            source, target = trunk(torch.cat([train.x[rows], target_x[others]]).float()).chunk(2)
            y = train.y[rows]
            adversary_optimiser.zero_grad()
            adversary.own_loss(source.detach(), target.detach(), y).backward()
            adversary_optimiser.step()
            weight = self.lam * (step + 1) / self.steps
            return cross_entropy(head(source), y) + weight * adversary.penalty(source, target)

        optimiser = torch.optim.Adam(model.parameters(), self.lr)
        train_loop(optimiser, loss, range(self.steps), advice="Lower 'lam' or 'lr'.")
        return Classifier.of(model, target_x)


class DomainAdversary(ABC):
    def __init__(self, head: nn.Linear, loss: Literal["disagreement", "negated"]) -> None:
        self.head, self.loss = head, loss
        self.network = self.build()

    def build(self) -> nn.Module:
        return deepcopy(self.head)

    @abstractmethod
    def own_loss(self, source: Tensor, target: Tensor, y: Tensor) -> Tensor:
        """Return the adversary's loss, given both domains' features."""

    @abstractmethod
    def penalty(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the penalty that is added to the network's loss."""


class Critic(DomainAdversary):
    """Agrees with the head on the source, and disagrees with it on the target."""

    def own_loss(self, source: Tensor, target: Tensor, y: Tensor) -> Tensor:
        agreement = cross_entropy(self.network(source), self.head(source).argmax(1))
        away = disagreement_loss(self.network(target), self.head(target).argmax(1), self.loss)
        return agreement + away.mean()

    def penalty(self, source: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(self.network(target), self.head(target).argmax(1))


class Discriminator(DomainAdversary):
    """Tells the domains apart. With the negated loss, the penalty is DANN's reversed gradient."""

    def build(self) -> nn.Module:
        return nn.Sequential(
            nn.Linear(self.head.in_features, DISCRIMINATOR_WIDTH, device="cpu"),
            nn.ReLU(),
            nn.Linear(DISCRIMINATOR_WIDTH, 2, device="cpu"),
        ).to(self.head.weight.device)

    def own_loss(self, source: Tensor, target: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(*self._logits_and_domains(source, target))

    def penalty(self, source: Tensor, target: Tensor) -> Tensor:
        return disagreement_loss(*self._logits_and_domains(source, target), self.loss).mean()

    def _logits_and_domains(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        domain = torch.arange(2, device=source.device).repeat_interleave(len(source))
        return self.network(torch.cat([source, target])), domain


class Mcd(DomainAdversary):
    """Two extra heads, trained to be right on the source and to disagree on the target."""

    def build(self) -> nn.Module:
        twins = nn.ModuleList([deepcopy(self.head), deepcopy(self.head)])
        with torch.no_grad():  # identical heads would get no gradient to separate them
            for weights in twins.parameters():
                weights.add_(0.1 * weights.abs().mean() * torch.randn_like(weights))
        return twins

    def own_loss(self, source: Tensor, target: Tensor, y: Tensor) -> Tensor:
        first, second = (cross_entropy(twin(source), y) for twin in self.network.children())
        return first + second - self.penalty(source, target)

    def penalty(self, source: Tensor, target: Tensor) -> Tensor:
        first, second = (twin(target).softmax(1) for twin in self.network.children())
        distance: Tensor = (first - second).abs().sum(1).mean()
        return distance


ADVERSARIES: dict[str, type[DomainAdversary]] = {
    "critic": Critic,
    "discriminator": Discriminator,
    "mcd": Mcd,
}
