from dataclasses import dataclass, replace

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Method, Model, register
from harness.methods.ridge.exact_ridge import ExactRidge


@register("random_subspace", citation="Ho, 1998")
class RandomSubspace(Method):
    """Any method, on a few inputs that its seed picks. In a vote, it is a noisy voter."""

    inputs: PositiveInt = 16
    """How many of the inputs it reads."""
    base: Method = ExactRidge()
    """The method that is fitted on them."""

    def fit(self, train: Data) -> Model:
        generator, x = torch.Generator().manual_seed(train.seed), train.x.flatten(1)
        columns = torch.randperm(x.shape[1], generator=generator, device="cpu")[: self.inputs]
        own = replace(train, x=x[:, columns.to(x.device)], input_names=())
        inputs = Inputs(x=own.x.clone(), n_classes=train.n_classes, seed=train.seed)
        model = self.base.seeded_fit(replace(own, prepared=self.base.seeded_prepare(inputs)))
        return OnColumns(model, columns.to(x.device))


@dataclass
class OnColumns(Model):
    model: Model
    columns: Tensor

    def predict(self, x: Tensor) -> Tensor:
        return self.model.predict(x.flatten(1)[:, self.columns])

    def scores(self, x: Tensor) -> Tensor | None:
        return self.model.scores(x.flatten(1)[:, self.columns])
