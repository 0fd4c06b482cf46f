"""Pixels to a pretrained network's pooled output.

Cached features are keyed by this file's source, and take long to make again: it holds only what
decides their values.
"""

import inspect
import json
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

BATCH = 32


class Backbone:
    """A Transformers vision model in a local folder, run on images in [0, 1]."""

    def __init__(self, folder: Path, size: int, device: torch.device) -> None:
        from transformers import AutoModel

        network, loading = AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
        # A classifier's checkpoint may lack the pooler. Anything else would stay random.
        missing = sorted(loading["missing_keys"])
        if untrained := [key for key in missing if not key.startswith("pooler.")]:
            raise ValueError(f"the checkpoint has no weights for {untrained[0]}")
        self.pooled = not missing
        self.network = getattr(network, "vision_model", network).to(device).eval()
        accepted = inspect.signature(self.network.forward).parameters
        self.options = dict.fromkeys({"interpolate_pos_encoding"} & set(accepted), True)
        self.size, self.device = size, device

        settings = json.loads((folder / "preprocessor_config.json").read_bytes())
        normalises = settings.get("do_normalize", True)
        self.mean, self.std = (
            torch.tensor(settings[key] if normalises else neutral, device=device).reshape(-1, 1, 1)
            for key, neutral in (("image_mean", 0.0), ("image_std", 1.0))
        )

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        return torch.cat([self._embed(batch).cpu() for batch in images.split(BATCH)])

    def _embed(self, images: Tensor) -> Tensor:
        pixels = images.to(self.device, torch.float32).expand(-1, 3, -1, -1)
        shrinking = max(pixels.shape[2:]) > self.size
        pixels = interpolate(pixels, (self.size, self.size), mode="bicubic", antialias=shrinking)
        pixels = (pixels.clamp(0, 1) - self.mean) / self.std
        output = self.network(pixel_values=pixels, **self.options)
        features: Tensor = output.pooler_output if self.pooled else output.last_hidden_state[:, 0]
        return features.flatten(1)
