"""A pretrained model's own resizing and crop, as its first layer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from harness.data.framing import FIXED, Framing, Shape
from harness.errors import InputError

MODES = {"nearest": "nearest-exact", "lanczos": "bicubic"}  # torch's nearest to Pillow's


class Reframe(nn.Module):
    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self.framing = framing

    def forward(self, x: Tensor) -> Tensor:
        shape = self.framing.resize((x.shape[2], x.shape[3]))
        mode = MODES.get(self.framing.filter, self.framing.filter)
        if shape != x.shape[2:]:
            # Pillow clips what a filter overshoots. Noise beyond [0, 1] must stay.
            low, high = (end[:, None, None, None] for end in x.detach().flatten(1).aminmax(dim=1))
            x = interpolate(x, shape, mode=mode, antialias=mode.startswith("bi"))
            x = torch.clamp(x, low.clamp(max=0), high.clamp(min=1))
        left, top, right, bottom = self.framing.box(shape)
        return pad(x, (-left, right - shape[1], -top, bottom - shape[0]))


def still_needed(own: Framing | None, done: object, shape: Shape) -> Framing | None:
    """What is left to do, for images of this shape whose data set has `done` some framing."""
    if own is None or done == own:
        return None
    if done == FIXED and own.final:
        own = Framing(own.final, filter=own.filter)
    elif isinstance(done, Framing):
        advice = f"Set that to {own.final[0]} or remove it" if own.final else "Remove that"
        raise InputError(
            "the data set's 'size' has resized the images, and not as this model's own processor "
            f"would. {advice}, or give the network a 'size' of its own."
        )
    return None if own.resize(shape) == shape == (own.crop or shape) else own
