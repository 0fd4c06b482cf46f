"""What a learner's `update` works on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from harness.methods.learners.batches import Minibatches


@dataclass
class TrainingState:
    """A network in training, with the parts that a DomainBed algorithm has."""

    featuriser: nn.Module
    classifier: nn.Module
    optimiser: torch.optim.Optimizer  # Adam, over both, with the learner's rate and weight decay
    loss: Callable[[Minibatches], Tensor]  # the learner's own objective
    step: int = 0
    memory: dict[str, Any] = field(default_factory=dict)  # whatever an update keeps for the next

    @property
    def network(self) -> nn.Module:
        return nn.Sequential(self.featuriser, self.classifier)

    def descend(self, loss: Tensor) -> None:
        """Takes one step of the optimiser on this loss."""
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
