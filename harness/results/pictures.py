"""Images, as a record stores them."""

import base64
import io

from PIL import Image
from torch import Tensor

from harness.results.records import Picture


def picture(label: str, pixels: Tensor, of_the_data: bool) -> Picture:
    """Encodes (channels, height, width) pixels in [0, 1]. One `of_the_data` is never published."""
    array = (255 * pixels.clamp(0, 1)).round().byte().permute(1, 2, 0).squeeze(2).numpy(force=True)
    file = io.BytesIO()
    Image.fromarray(array).save(file, "PNG")
    return Picture(
        label=label, png=base64.b64encode(file.getvalue()).decode(), of_the_data=of_the_data
    )
