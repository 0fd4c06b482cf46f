"""Classifiers by name, with the library's published weights unless a checkpoint is given."""

import json
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor, nn

from harness.data.hub_files import HubModel, HubName
from harness.errors import InputError, first_line, suggest
from harness.networks.network import Network, Statistics
from harness.utils.cache import cache_dir

IMAGENET_STATISTICS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HEAD = "classifier."  # of a Transformers model


class Published(Network):
    has_weights = True

    @property
    def uses(self) -> frozenset[str]:
        return super().uses if self.checkpoint else super().uses | {"outside_data"}


class Torchvision(Published, kind="torchvision"):
    """A classifier of torchvision.models."""

    name: str
    weights: str = "DEFAULT"

    def downloads(self) -> list[str]:
        if self.checkpoint:
            return []
        url = self._weights().url
        return [] if Path(torch.hub.get_dir(), "checkpoints", Path(url).name).exists() else [url]

    def _weights(self) -> Any:
        from torchvision import models

        if self.name not in (names := models.list_models(models)):
            raise InputError(f"torchvision has no '{self.name}'. {suggest(self.name, names)}")
        versions = models.get_model_weights(self.name).__members__
        if self.weights not in versions:
            raise InputError(f"there are no weights '{self.weights}'. {suggest('', versions)}")
        return versions[self.weights]

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        from torchvision import models

        weights = self._weights()
        if self.checkpoint:
            return models.get_model(self.name, num_classes=n_classes), IMAGENET_STATISTICS
        try:
            # Load it safely first, as the builder would unpickle the file without restriction.
            weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
        except (OSError, RuntimeError, UnpicklingError) as error:
            raise InputError(
                f"{weights.url} could not be fetched ({first_line(error)}). "
                "Download it, and give it as 'checkpoint'."
            ) from error
        preset = weights.transforms()
        return models.get_model(self.name, weights=weights), (list(preset.mean), list(preset.std))


class Timm(Published, kind="timm"):
    """A classifier of the timm library, such as resnet50.a1_in1k."""

    name: str

    def downloads(self) -> list[str]:
        from huggingface_hub import try_to_load_from_cache
        from timm.models import get_pretrained_cfg

        repository = getattr(get_pretrained_cfg(self.name), "hf_hub_id", None)
        available = self.checkpoint or (
            repository
            and try_to_load_from_cache(repository, "model.safetensors", cache_dir() / "hub")
        )
        return [] if available else [f"timm's {self.name}"]

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        import timm

        # num_classes makes timm use a random head, so pass it only if we load or train that head.
        head = n_classes if self.checkpoint or self.train else None
        try:
            body = timm.create_model(
                self.name, not self.checkpoint, cache_dir=cache_dir() / "hub", num_classes=head
            )
        except Exception as error:  # the library lets its HTTP client's errors through
            raise InputError(
                f"timm could not give '{self.name}' ({first_line(error)}). "
                "Check the name and the network."
            ) from error
        settings = timm.data.resolve_model_data_config(body)
        return body, (list(settings["mean"]), list(settings["std"]))


class HuggingFace(Published, kind="huggingface"):
    """A Transformers image classifier with safetensors weights, from the hub or a local folder."""

    name: HubName
    revision: str | None = None

    def downloads(self) -> list[str]:
        return HubModel(self.name, self.revision).downloads()

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        from transformers import AutoModelForImageClassification
        from transformers.utils.logging import disable_progress_bar, set_verbosity_error

        if self.checkpoint:
            raise InputError("a Transformers model brings its weights: give its folder as 'name'.")
        disable_progress_bar()
        set_verbosity_error()  # it would report a new head, which is checked below
        folder = HubModel(self.name, self.revision).folder()
        # A head that is trained here may be new: the model may be a backbone, or for other classes.
        new: dict[str, Any] = {"num_labels": n_classes, "ignore_mismatched_sizes": True}
        head = new if self.train else {}
        body, loading = AutoModelForImageClassification.from_pretrained(
            folder,
            **head,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        for fault, keys in (("lacks", "missing_keys"), ("has the unknown", "unexpected_keys")):
            if wrong := [key for key in loading[keys] if not (head and key.startswith(HEAD))]:
                advice = " Say how to 'train' a head." if min(wrong).startswith(HEAD) else ""
                raise InputError(f"as a classifier, the model {fault} '{min(wrong)}'.{advice}")
        settings = json.loads((folder / "preprocessor_config.json").read_bytes())
        normalises = settings.get("do_normalize", True)
        return Logits(body), (settings["image_mean"], settings["image_std"]) if normalises else None


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=x).logits
        return logits
