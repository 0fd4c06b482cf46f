"""Features from a pretrained network, cached a chunk at a time so that a run can resume."""

import inspect
from functools import cache, cached_property, partial
from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.cache import cached, digest, digest_files
from harness.data import as_float
from harness.errors import InputError, first_line, located
from harness.features.backbone import Backbone
from harness.features.step import Step
from harness.hub import MODEL_FILES, HubName, fetch_model, hub_title
from harness.progress import console, track

CHUNK = 500


class Pretrained(Step, kind="pretrained"):
    """The pooled output of a Transformers vision model, from the hub or a local folder."""

    uses = frozenset({"outside_data"})

    model: HubName
    revision: str | None = None
    size: PositiveInt = 224

    @cached_property
    def folder(self) -> Path:
        if isinstance(self.model, str):
            console.print(f"Fetching {self.model}, unless it is cached")
        with located("model"):
            return fetch_model(self.model, self.revision)

    def identity(self) -> str:
        files = [file for pattern in MODEL_FILES for file in self.folder.glob(pattern)]
        return digest(self.size, digest_files([*files, Path(inspect.getfile(Backbone))]))

    def describe(self) -> str:
        return f"{hub_title(self.model)} at {self.size} px"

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
            console.print(f"Extracting features with {self.describe()}; this can be resumed")
            return Backbone(self.folder, self.size, device)

        def embed(images: Tensor) -> dict[str, Tensor]:
            try:
                return {"features": backbone()(as_float(images))}
            except Exception as error:  # any architecture's own complaint
                raise InputError(
                    f"{self.describe()} could not be run ({first_line(error)}). It must be a "
                    "Transformers vision model with safetensors weights that takes this size.",
                    "model",
                ) from error

        identity = self.identity()
        chunks = [
            cached("chunks", digest(identity, images), partial(embed, images))["features"]
            for images in track([*train.split(CHUNK), *test.split(CHUNK)], "features")
        ]
        features = torch.cat(chunks)
        return features[: len(train)], features[len(train) :]
