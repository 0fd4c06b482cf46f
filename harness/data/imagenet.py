"""ImageNet's validation images, of which only those that a suite keeps are decoded."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch
from PIL import Image
from torch import Tensor

from harness.contracts.splits import Split, Splits
from harness.data.dataset import DataPath, Dataset, in_data_dir
from harness.data.framing import FIXED
from harness.errors import InputError, first_line
from harness.utils.progress import track
from harness.utils.row_hashes import hash_bytes

CLASSES, PER_CLASS = 1000, 50
RESIZED, CROPPED = 256, 224
MOST_EXAMPLES = 10_000  # 6 GB as floats


class ImageNet(Dataset, kind="imagenet"):
    """ILSVRC 2012's 50,000 validation images; there is no training split."""

    test_only = True

    path: DataPath | None = None
    """The folder that holds val/n01440764/*.JPEG and so on; null is HARNESS_DATA_DIR/imagenet."""
    order: Literal["class", "file"] = "class"
    """Indexes the images class by class, as ImageFolder and Cohen et al.'s logs do, or by file
    name, as Salman et al.'s logs do.
    """

    def read(self) -> Splits:
        from torchvision.models import ResNet50_Weights

        labels = self._places // PER_CLASS
        train = Split.of(torch.empty(0, 3, CROPPED, CROPPED, dtype=torch.uint8), labels[:0])
        test = Split.of(torch.empty(len(labels), 0), labels)
        names = ResNet50_Weights.DEFAULT.meta["categories"]
        return Splits("ImageNet", names, train, test, framing=FIXED)

    def decoded(self, test: Split) -> Split:
        from torchvision.transforms.functional import center_crop, pil_to_tensor, resize

        if len(test) > MOST_EXAMPLES:
            raise InputError(
                f"{len(test):,} images are past the limit of {MOST_EXAMPLES:,}. "
                "Choose some, as in examples: {every: 100}."
            )
        pixels = torch.empty(len(test), 3, CROPPED, CROPPED, dtype=torch.uint8)
        files = self._files(self._places[test.index].tolist())
        for row, file in enumerate(track(files, "images")):
            try:
                with Image.open(file) as image:
                    rgb = image.convert("RGB")
            except OSError as error:
                raise InputError(f"{file} cannot be read ({first_line(error)}).") from error
            pixels[row] = pil_to_tensor(center_crop(resize(rgb, RESIZED), CROPPED))
        return replace(test, x=pixels, hashes=hash_bytes(map(Path.read_bytes, files)))

    @cached_property
    def _places(self) -> Tensor:
        """Map each index to its position in class-by-class order, without reading any file."""
        places = list(range(CLASSES * PER_CLASS))
        if self.order == "file":
            files = self._files(places)
            places.sort(key=lambda place: files[place].name)
        return torch.tensor(places)

    def _files(self, places: list[int]) -> list[Path]:
        root = (self.path or in_data_dir(Path("imagenet"))) / "val"
        folders = sorted(folder for folder in root.glob("n*") if folder.is_dir())
        if len(folders) != CLASSES:
            raise InputError(
                f"{root} has {len(folders)} class folders, not {CLASSES:,}. ImageNet cannot be "
                "downloaded for you: put its val/n01440764/*.JPEG and so on in "
                "HARNESS_DATA_DIR/imagenet, or in the folder that 'path' names."
            )
        images = {}
        for label in sorted({place // PER_CLASS for place in places}):
            images[label] = sorted(folders[label].glob("[!.]*.JPEG"))
            if (count := len(images[label])) != PER_CLASS:
                raise InputError(f"{folders[label]} has {count} .JPEG files, not {PER_CLASS}.")
        return [images[place // PER_CLASS][place % PER_CLASS] for place in places]
