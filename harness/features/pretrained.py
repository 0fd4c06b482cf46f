"""Features from a pretrained network."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.contracts.kinds import code_of
from harness.data.hub_files import HubModel, HubName, hub_title
from harness.errors import InputError, first_line, located
from harness.features.backbone import Backbone
from harness.features.example_cache import Embed, features_by_example
from harness.features.step import Step
from harness.utils.cache import digest, digest_files
from harness.utils.hardware import Precision, in_bfloat16
from harness.utils.progress import console


class FromHub(Step):
    """A step that runs a pretrained model, from the hub or a local folder, on each example."""

    uses = frozenset({"outside_data"})

    model: HubName
    """The model's name on the Hugging Face hub, or a folder beside the suite."""
    revision: str | None = None
    """A branch, tag or commit on the hub; null is the main branch."""
    precision: Precision = "float32"
    """The precision at which the model runs; `auto` is bfloat16 where the hardware gains."""

    @property
    def learns(self) -> bool:
        return False

    @property
    def source(self) -> HubModel:
        return HubModel(self.model, self.revision)

    @cached_property
    def folder(self) -> Path:
        with located("model"):
            return self.source.folder()

    def downloads(self) -> list[str]:
        return self.source.downloads()

    @abstractmethod
    def load(self, device: torch.device, dtype: torch.dtype) -> Embed:
        """The model on a device, as a function from examples to features on the host."""

    def check(self, x: Tensor) -> None:
        """Raises InputError if the model cannot take these inputs."""

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        return self.apply_on(train, test, [device])

    def apply_on(
        self, train: Tensor, test: Tensor, devices: Sequence[torch.device]
    ) -> tuple[Tensor, Tensor]:
        for x in filter(len, (train, test)):
            self.check(x)
        halved = all(in_bfloat16(self.precision, device) for device in devices)
        resolved = self.model_copy(update={"precision": "bfloat16" if halved else "float32"})

        @cache
        def models() -> list[Embed]:  # loaded only if some example is not cached
            console.print(f"Extracting features with {resolved.describe()}; this can be resumed")
            return [self.load(d, torch.bfloat16 if halved else torch.float32) for d in devices]

        pinned = devices[0].type == "cuda"
        return features_by_example(train, test, models, resolved.identity(), pinned)

    def _described(self, model: str) -> str:
        """It is one of a board's terms, so it does not say what `auto` means on this machine."""
        model += f", revision {self.revision[:12]}" if self.revision else ""
        return f"{model} in bfloat16" if self.precision == "bfloat16" else model

    def model_files(self) -> list[Path]:
        return HubModel(self.folder).files()

    def identity(self) -> str:
        """The model counts by its files, under whatever name."""
        keys = self.model_dump(mode="json", exclude={"model", "revision"})
        return digest(keys, digest_files(self.model_files()), code_of(self))


class Pretrained(FromHub, kind="pretrained"):
    """The pooled output of a Transformers vision model, from the hub or a local folder."""

    size: PositiveInt = 224
    """Images are resized bicubically to a square of so many pixels a side."""

    def describe(self) -> str:
        return self._described(f"{hub_title(self.model)} at {self.size} px")

    def check(self, x: Tensor) -> None:
        in_range = x.dtype == torch.uint8 or 0 <= x.min() <= x.max() <= 1
        if x.ndim != 4 or x.shape[1] not in (1, 3) or not in_range:
            raise InputError(
                "pretrained needs images, as uint8 or as (n, channels, height, width) in "
                f"[0, 1], but its input has shape {tuple(x.shape)} and values from "
                f"{x.min():g} to {x.max():g}. Make it the first step, on an image set."
            )

    def load(self, device: torch.device, dtype: torch.dtype) -> Embed:
        from transformers.utils import logging

        logging.set_verbosity_error()  # it would report a classifier's unused head
        with self._explained():
            backbone = Backbone(self.folder, self.size, device, dtype)
        return self._explained()(lambda images: backbone(images))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each architecture raises its own type
            raise InputError(
                f"{self.describe()} could not be run ({first_line(error)}). It must be a "
                "Transformers vision model with safetensors weights that takes this size.",
                "model",
            ) from error
