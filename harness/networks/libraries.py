"""Classifiers by name, with the library's published weights unless a checkpoint is given."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from harness.contracts.method import Task
from harness.data.framing import Framing
from harness.data.hub_files import HubModel, HubName
from harness.data.preprocessing import Preprocessing, preprocess
from harness.errors import InputError, first_line, suggest
from harness.networks.network import Network, Statistics
from harness.networks.outputs import Scores, class_order
from harness.utils.cache import cache_dir
from harness.utils.environment import download_timeout

HEAD = "classifier."  # of a Transformers model


class Published(Network):
    has_weights = True

    @property
    def uses(self) -> frozenset[str]:
        return super().uses if self.checkpoint else super().uses | {"outside_data"}

    def process(self, image: Image.Image) -> Any:
        """What its library would give the published weights: channels, height and width."""
        return np.asarray(image).transpose(2, 0, 1)

    def framing(self) -> Framing | None:
        as_published = not (self.checkpoint or self.train or self.headless or self.size)
        return Framing.of(self.process) if as_published else None


class Torchvision(Published, kind="torchvision"):
    """A classifier of torchvision.models."""

    name: str
    """The model's name in torchvision.models, such as resnet50."""
    weights: str = "DEFAULT"
    """The published weights to load; with a checkpoint, those that it started from."""
    transform_input: bool = True
    """Rescales the inputs of GoogLeNet and Inception, as their published weights expect."""

    def downloads(self) -> list[str]:
        if self.checkpoint:
            return []
        url = self._weights().url
        return [] if Path(torch.hub.get_dir(), "checkpoints", Path(url).name).exists() else [url]

    def process(self, image: Image.Image) -> Any:
        return self._weights().transforms()(image)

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
        preset = weights.transforms()
        statistics = list(preset.mean), list(preset.std)
        # What the builders set only when they load the published weights themselves.
        options: dict[str, Any] = {}
        if self.name in ("googlenet", "inception_v3"):
            options = {"transform_input": self.transform_input}
            options |= {"aux_logits": False, "init_weights": False} if self.checkpoint else {}
        if self.name.startswith("vit_"):
            options = {"image_size": weights.meta["min_size"][0]}
        if self.checkpoint:
            return models.get_model(self.name, num_classes=n_classes, **options), statistics
        try:
            # Load it safely first, as the builder would unpickle the file without restriction.
            with download_timeout():
                weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
        except (OSError, RuntimeError, UnpicklingError) as error:
            raise InputError(
                f"{weights.url} could not be fetched ({first_line(error)}). "
                "Download it, and give it as 'checkpoint'."
            ) from error
        return models.get_model(self.name, weights=weights, **options), statistics


class Timm(Published, kind="timm"):
    """A classifier of the timm library, such as resnet50.a1_in1k."""

    name: str
    """The model's name in timm, such as resnet50.a1_in1k."""

    def downloads(self) -> list[str]:
        from huggingface_hub import try_to_load_from_cache
        from timm.models import get_pretrained_cfg

        repository = getattr(get_pretrained_cfg(self.name), "hf_hub_id", None)
        available = self.checkpoint or (
            repository
            and try_to_load_from_cache(repository, "model.safetensors", cache_dir() / "hub")
        )
        return [] if available else [f"timm's {self.name}"]

    def process(self, image: Image.Image) -> Any:
        import timm

        try:
            with torch.device("meta"):
                model = timm.create_model(self.name, cache_dir=cache_dir() / "hub")
        except Exception as error:  # the library lets its HTTP client's errors through
            raise self._unavailable(error) from error
        return timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)

    def _unavailable(self, error: Exception) -> InputError:
        return InputError(
            f"timm could not give '{self.name}' ({first_line(error)}). "
            "Check the name and the network."
        )

    def with_scores(self, body: nn.Module, shape: tuple[int, ...], task: Task) -> nn.Module:
        from timm.utils import natural_key

        own = sorted(names := list(task.class_names), key=natural_key)
        unsure = names == sorted(names) != own  # unless the data set has an order of its own
        if unsure and self.checkpoint and not (self.classes or self.train or self.headless):
            raise InputError(
                f"timm's scripts order these classes as {', '.join(own[:20])}, and torchvision's "
                f"ImageFolder as {', '.join(sorted(names)[:20])}. List them under the network's "
                "'classes', in the order that it was trained with."
            )
        return body

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        import timm

        # num_classes makes timm use a random head, so pass it only if we load or train that head.
        head = n_classes if self.checkpoint or self.train else None
        try:
            body = timm.create_model(
                self.name, not self.checkpoint, cache_dir=cache_dir() / "hub", num_classes=head
            )
        except Exception as error:  # the library lets its HTTP client's errors through
            raise self._unavailable(error) from error
        settings = timm.data.resolve_model_data_config(body)
        return body, (list(settings["mean"]), list(settings["std"]))


class HuggingFaceNetwork(Published, kind="huggingface"):
    """A Transformers image classifier with safetensors weights, from the hub or a local folder."""

    name: HubName
    """The model's name on the Hugging Face hub, or a folder beside the suite."""
    revision: str | None = None
    """A branch, tag or commit on the hub; null is the main branch."""

    def downloads(self) -> list[str]:
        return HubModel(self.name, self.revision).downloads()

    def process(self, image: Image.Image) -> Any:
        return preprocess(HubModel(self.name, self.revision).folder(), [image])[0]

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
        own = Preprocessing.of(folder)
        return Logits(body, own.order), (own.mean, own.std)

    def with_scores(self, body: nn.Module, shape: tuple[int, ...], task: Task) -> nn.Module:
        if self.train or self.headless or self.classes:
            return body
        model: Any = body.model
        names = model.config.id2label
        order = class_order([names[place] for place in sorted(names)], task.class_names)
        return body if order in (None, list(range(len(names)))) else Scores(body, order)


class Logits(nn.Module):
    def __init__(self, model: nn.Module, channels: list[int]) -> None:
        super().__init__()
        self.model, self.channels = model, None if channels == sorted(channels) else channels

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=x[:, self.channels] if self.channels else x).logits
        return logits
