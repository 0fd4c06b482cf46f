"""One step of a diffusion model, as a denoiser (Carlini et al., 2023)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from harness.data.hub_files import HubModel, HubName
from harness.errors import InputError, first_line
from harness.networks.libraries import Published
from harness.networks.network import Statistics

SCHEDULE = "scheduler_config.json"


class Diffusion(Published, kind="diffusion"):
    """A denoiser for images in [0, 1]: a DDPM of the diffusers library, by hub name or folder."""

    name: HubName
    """The diffusion model's name on the Hugging Face hub, or a folder beside the suite."""
    revision: str | None = None
    """A branch, tag or commit on the hub; null is the main branch."""
    sigma: PositiveFloat | None = None
    """The standard deviation of the noise to remove; null takes `gaussian_smoothing`'s own."""

    @property
    def _model(self) -> HubModel:
        return HubModel(self.name, self.revision, (SCHEDULE,))

    def downloads(self) -> list[str]:
        return self._model.downloads()

    def evidence(self, network: nn.Module, sample: Tensor) -> list[object]:
        return [file for file in self._model.files() if file.suffix == ".json"]

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        try:
            from diffusers import DDPMScheduler, UNet2DModel
        except ImportError as error:
            advice = "pip install diffusers"
            raise InputError(f"the diffusion denoiser needs diffusers: {advice}.") from error
        if self.sigma is None:
            raise InputError("the diffusion denoiser needs the 'sigma' of the noise. Add one.")
        folder = self._model.folder()
        try:
            unet = UNet2DModel.from_pretrained(
                folder, use_safetensors=True, low_cpu_mem_usage=False
            )
            scheduler = DDPMScheduler.from_pretrained(folder)
        except (OSError, ValueError) as error:
            raise InputError(
                f"'{self._model.title}' is not a UNet2DModel with safetensors weights and a "
                f"{SCHEDULE} beside it ({first_line(error)})."
            ) from error
        if (predicted := scheduler.config.prediction_type) != "epsilon":
            raise InputError(f"the model must predict the noise, and this one gives {predicted}.")
        size = unet.config.sample_size
        wanted = (unet.config.in_channels, *((size, size) if isinstance(size, int) else size))
        if tuple(shape) != wanted:
            raise InputError(f"the denoiser was made for images of shape {wanted}, not {shape}.")
        return OneStep(unet, scheduler.alphas_cumprod, self.sigma), None


class OneStep(nn.Module):
    """At step t the model sees sqrt(a) (x + sqrt((1 - a) / a) noise), for x in [-1, 1].

    So it takes the first step with as much noise as the input has, which is 2 sigma in those units.
    """

    def __init__(self, unet: nn.Module, alphas: Tensor, sigma: float) -> None:
        super().__init__()
        levels = ((1 - alphas.double()) / alphas).sqrt()
        if 2 * sigma > levels[-1]:
            raise InputError(f"this model removes noise up to sigma = {levels[-1] / 2:.3g}.")
        self.unet, self.step = unet, int(torch.searchsorted(levels, 2 * sigma))
        self.scale, self.level = float(alphas[self.step].sqrt()), float(levels[self.step])

    def forward(self, x: Tensor) -> Tensor:
        x = 2 * x - 1
        noise: Tensor = self.unet(self.scale * x, self.step).sample
        return ((x - self.level * noise).clamp(-1, 1) + 1) / 2
