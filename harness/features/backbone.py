"""Pixels to a pretrained network's pooled output."""

import inspect
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from harness.data import as_float
from harness.data.preprocessing import Preprocessing

CPU_BATCH = 32
GPU_PIXELS = 2**24  # in a batch, at first: 334 images of 224 x 224


class Backbone:
    """A Transformers vision model in a local folder, run on images: bytes, or floats in [0, 1]."""

    def __init__(
        self, folder: Path, size: int, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        from transformers import AutoModel

        network, loading = AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
        # A classifier's checkpoint may lack the pooler. Anything else would stay random.
        missing = sorted(loading["missing_keys"])
        if untrained := [key for key in missing if not key.startswith("pooler.")]:
            raise ValueError(f"the checkpoint has no weights for {untrained[0]}")
        self.pooled = not missing
        self.network = getattr(network, "vision_model", network).to(device, dtype).eval()
        accepted = inspect.signature(self.network.forward).parameters
        self.options = dict.fromkeys({"interpolate_pos_encoding"} & set(accepted), True)
        self.size, self.device, self.dtype = size, device, dtype
        self.batch_size = CPU_BATCH if device.type == "cpu" else max(GPU_PIXELS // size**2, 1)

        own = Preprocessing.of(folder)
        self.order = torch.tensor(own.order, device=device)
        self.mean, self.std = torch.tensor([own.mean, own.std], device=device)[..., None, None]
        if getattr(
            network.config, "mask_ratio", None
        ):  # a masked autoencoder hides patches at random
            network.config.mask_ratio = 0.0

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Embed the images, with one transfer to the device and one back."""
        images = images.to(self.device, non_blocking=True)
        while True:
            try:
                return torch.cat(list(map(self._embed, images.split(self.batch_size)))).cpu()
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2

    def _embed(self, images: Tensor) -> Tensor:
        pixels = as_float(images).float().expand(-1, 3, -1, -1)
        shrinking = max(pixels.shape[2:]) > self.size
        pixels = interpolate(pixels, (self.size, self.size), mode="bicubic", antialias=shrinking)
        pixels = ((pixels.clamp(0, 1) - self.mean) / self.std).index_select(1, self.order)
        output = self.network(pixel_values=pixels.to(self.dtype), **self.options)
        features: Tensor | None = output.get("pooler_output") if self.pooled else None
        if features is None:  # the class token, or the mean of a feature map
            last: Tensor = output.last_hidden_state
            features = last[:, 0] if last.ndim == 3 else last.mean((2, 3))
        return features.flatten(1).float().clone()  # a view would keep every token in memory
