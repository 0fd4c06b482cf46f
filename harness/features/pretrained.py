"""Features from a pretrained network."""

import inspect
from functools import cache, cached_property
from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.data.hub_files import HubModel, HubName, hub_title
from harness.data.preprocessing import Preprocessing
from harness.errors import InputError, first_line, located
from harness.features.backbone import Backbone
from harness.features.example_cache import features_by_example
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

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if in_bfloat16(self.precision) else torch.float32

    @cached_property
    def folder(self) -> Path:
        with located("model"):
            return self.source.folder()

    def downloads(self) -> list[str]:
        return self.source.downloads()

    def _unusual_precision(self) -> list[str]:
        return ["bfloat16"] if self.dtype == torch.bfloat16 else []


class Pretrained(FromHub, kind="pretrained"):
    """The pooled output of a Transformers vision model, from the hub or a local folder."""

    size: PositiveInt = 224
    """Images are resized bicubically to a square of so many pixels a side."""

    def identity(self) -> str:
        files = HubModel(self.folder).files()
        code = digest_files(
            [*files, *(Path(inspect.getfile(c)) for c in (Backbone, Preprocessing))]
        )
        return digest(self.size, code, *self._unusual_precision())

    def describe(self) -> str:
        said = f"{hub_title(self.model)} at {self.size} px"
        return " in ".join([said, *self._unusual_precision()])

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        for x in (train, test):
            in_range = x.dtype == torch.uint8 or 0 <= x.min() <= x.max() <= 1
            if x.ndim != 4 or x.shape[1] not in (1, 3) or not in_range:
                raise InputError(
                    "pretrained needs images, as uint8 or as (n, channels, height, width) in "
                    f"[0, 1], but its input has shape {tuple(x.shape)} and values from "
                    f"{x.min():g} to {x.max():g}. Make it the first step, on an image set."
                )

        @cache
        def backbone() -> Backbone:  # loaded only if some chunk is not cached
            from transformers.utils import logging

            logging.set_verbosity_error()  # it would report a classifier's unused head
            console.print(f"Extracting features with {self.describe()}; this can be resumed")
            return Backbone(self.folder, self.size, device, self.dtype)

        def embed(images: Tensor) -> Tensor:
            try:
                return backbone()(images)
            except Exception as error:  # each architecture raises its own type
                raise InputError(
                    f"{self.describe()} could not be run ({first_line(error)}). It must be a "
                    "Transformers vision model with safetensors weights that takes this size.",
                    "model",
                ) from error

        return features_by_example(train, test, embed, self.identity(), device.type == "cuda")
