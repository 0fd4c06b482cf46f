"""Features of a network that is trained once on a data set's training split, with its labels."""

from dataclasses import replace
from typing import Self

import torch
from pydantic import Field, PrivateAttr, model_validator
from torch import Tensor

from harness.contracts.method import Data, Task
from harness.contracts.splits import Splits, as_float
from harness.errors import InputError
from harness.features.example_cache import features_by_example
from harness.features.step import Step
from harness.networks import Backbone
from harness.results.publishing import without_folders
from harness.results.records import format_settings
from harness.utils.hardware import in_batches, in_bfloat16

BATCH = 32


class Finetuned(Step, kind="finetuned"):
    """What the last layer reads, in a network that is trained on the training labels. All methods
    and seeds share it.
    """

    reads_labels = True

    network: Backbone
    """The network, with a recipe to `train` it."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the training of the features, whatever the suite's seeds are."""
    _labelled: Data = PrivateAttr()

    @model_validator(mode="after")
    def _is_trained(self) -> Self:
        if not self.network.train:
            raise InputError("say how to 'train' it, as in train: {kind: standard}.", "network")
        if self.network.trained_elsewhere and not (
            self.network.outside_data or self.network.label_free
        ):
            raise InputError(
                "its checkpoint may know the labels of the examples that are held out. If it was "
                "trained on other data, set 'outside_data: true'.",
                "network",
            )
        return self

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return self.network.uses - {"raw_inputs"}

    def describe(self) -> str:
        written = without_folders(self.network.params(defaults=False))
        name = written.get("name", self.network.kind)
        return f"{name}, trained on the training labels ({format_settings(written['train'])})"

    def taught(self, data: Splits) -> Self:
        step = self.model_copy()
        step._labelled = Data(
            x=data.train.x,
            y=data.train.y,
            n_classes=len(data.class_names),
            class_names=data.class_names,
            framing=data.framing,
            seed=self.seed,
            keeps=True,
        )
        return step

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        # Images stay bytes until they are in a batch.
        data = replace(self._labelled, x=train.to(device), y=self._labelled.y.to(device))
        task = Task(n_train=len(train), n_classes=data.n_classes, raw_shape=tuple(train.shape[1:]))
        own = self.network
        if own.train and in_bfloat16(own.train.precision, device):  # it runs as it was trained
            own = own.model_copy(update={"precision": "bfloat16"})
        try:
            own.examine(replace(task, class_names=data.class_names, framing=data.framing))
            trained = own.load(data)
            network = own.executable(trained, data)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"the network could not be trained: {error}", "network") from error

        @torch.no_grad()
        def embed(x: Tensor) -> Tensor:
            parts = in_batches(lambda part: network(as_float(part.to(device))), x, BATCH)
            return torch.cat(parts).flatten(1).cpu()

        identity = own.fingerprint(trained, data.x) + own.precision
        return features_by_example(train, test, lambda: [embed], identity, device.type == "cuda")
