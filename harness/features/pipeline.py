"""Feature steps as a part of the fit, for threats that change what those steps learn from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from harness.contracts.method import Data, Inputs, Method, Model
from harness.features.step import Step, applied

ROWS = 10_000  # that are predicted at once: the steps learn again for each call


class Pipeline(Method):
    """Steps that learn from the training inputs, and then a method. It certifies nothing."""

    kind: ClassVar[str] = "pipeline"  # no suite names it, so it is not registered

    steps: list[Step]
    method: Method

    def transform(self, train: Tensor, test: Tensor) -> tuple[Tensor, Tensor]:
        device, train, test = train.device, train.cpu(), test.detach().cpu()
        for step in self.steps:
            train, test = applied(step, train, test, [device]).values()
        return train.to(device), test.to(device)

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        x, _ = self.transform(inputs.x, inputs.x[:1])
        own = self.method.seeded_prepare(replace(inputs, x=x.clone()))
        return {"x": x} | {f"method/{name}": tensor for name, tensor in own.items()}

    def fit(self, train: Data) -> "PipelineModel":
        own = {name.partition("/")[2]: t for name, t in train.prepared.items() if name != "x"}
        model = self.method.seeded_fit(replace(train, x=train.prepared["x"], prepared=own))
        return PipelineModel(self, train.x, model)


class PipelineModel(Model):
    examples_per_call = ROWS

    def __init__(self, pipeline: Pipeline, train: Tensor, model: Model) -> None:
        self.pipeline, self.train, self.model = pipeline, train, model

    def predict(self, x: Tensor) -> Tensor:
        _, features = self.pipeline.transform(self.train, x)
        parts = map(self.model.predict, features.split(self.model.examples_per_call))
        return torch.cat([torch.as_tensor(part) for part in parts])

    def diagnostics(self) -> Mapping[str, float]:
        return self.model.diagnostics()
