"""Features from a pretrained network, cached per image so that runs resume and splits share."""

import inspect
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.data import as_float
from harness.data.hub_files import HubModel, HubName, hub_title
from harness.errors import InputError, first_line, located
from harness.features.backbone import Backbone
from harness.features.step import Step
from harness.utils.cache import Checkpoint, cache_dir, digest, digest_files
from harness.utils.files import locked
from harness.utils.progress import console, track

CHUNK = 500


class Pretrained(Step, kind="pretrained"):
    """The pooled output of a Transformers vision model, from the hub or a local folder."""

    uses = frozenset({"outside_data"})

    model: HubName
    revision: str | None = None
    size: PositiveInt = 224

    @cached_property
    def folder(self) -> Path:
        with located("model"):
            return HubModel(self.model, self.revision).folder()

    def downloads(self) -> list[str]:
        return HubModel(self.model, self.revision).downloads()

    def identity(self) -> str:
        files = HubModel(self.folder).files()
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
            from transformers.utils import logging

            logging.set_verbosity_error()  # it would report a classifier's unused head
            console.print(f"Extracting features with {self.describe()}; this can be resumed")
            return Backbone(self.folder, self.size, device)

        def embed(images: Tensor) -> Tensor:
            try:
                return backbone()(as_float(images))
            except Exception as error:  # each architecture raises its own type
                raise InputError(
                    f"{self.describe()} could not be run ({first_line(error)}). It must be a "
                    "Transformers vision model with safetensors weights that takes this size.",
                    "model",
                ) from error

        folder = cache_dir() / "embedded" / self.identity()
        with locked(folder.with_suffix(".lock")):
            features = _by_image([*train, *test], embed, folder)
        return features[: len(train)], features[len(train) :]


def _by_image(images: list[Tensor], embed: Callable[[Tensor], Tensor], folder: Path) -> Tensor:
    keys = [bytes.fromhex(digest(image)) for image in images]
    missing, found = dict(zip(keys, images, strict=True)), dict[bytes, Tensor]()

    def take(chunk: dict[str, Tensor] | None) -> None:
        for row, key in enumerate(map(bytes, chunk["keys"].numpy()) if chunk else ()):
            if chunk and missing.pop(key, None) is not None:
                found[key] = chunk["features"][row]

    for path in sorted(folder.glob("*.safetensors")):
        take(Checkpoint(path).load())
    rest = list(missing)
    for start in track(range(0, len(rest), CHUNK), "features"):
        batch = rest[start : start + CHUNK]
        names = torch.tensor(list(map(list, batch)), dtype=torch.uint8)
        chunk = {"keys": names, "features": embed(torch.stack([missing[key] for key in batch]))}
        take(Checkpoint(folder / f"{digest(names)}.safetensors").save(chunk))
    return torch.stack([found[key] for key in keys])
