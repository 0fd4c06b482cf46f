"""CIFAR-10, MNIST and scikit-learn's digits."""

import gzip
import shutil
import zlib
from abc import abstractmethod
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
import pyarrow.parquet as parquet
import torch
from torch import Tensor

from harness.contracts.splits import Split, Splits
from harness.data.dataset import Dataset, data_dir
from harness.data.images import cached_images, decode
from harness.errors import InputError, WriteError, first_line
from harness.utils.cache import cache_dir
from harness.utils.environment import download_timeout
from harness.utils.files import locked

DIGITS = [str(digit) for digit in range(10)]
READ_ERRORS = OSError, EOFError, HTTPException, KeyError, RuntimeError, ValueError, zlib.error


class Downloadable(Dataset):
    """A data set read from HARNESS_DATA_DIR (Parquet or torchvision's layout), else downloaded."""

    shuffled = True
    title: ClassVar[str]
    class_names: ClassVar[list[str]]
    sizes: ClassVar[dict[str, int]]
    test_labels_crc: ClassVar[int]  # in the official order, which a Parquet copy may not have
    image_column: ClassVar[str]
    torchvision_folder: ClassVar[str]

    @abstractmethod
    def read_torchvision(self, root: Path, split: str, download: bool) -> Split: ...

    def read(self) -> Splits:
        root = self._root() or self._download()
        train, test = (self._split(name, root) for name in ("train", "test"))
        reordered = zlib.crc32(test.y.byte().numpy().data) != self.test_labels_crc
        return Splits(self.title, self.class_names, train, test, reordered=reordered)

    def downloads(self) -> list[str]:
        return [] if self._root() else [self.title]

    def _shards(self, split: str) -> list[Path]:
        own = data_dir()
        return sorted((own / self.kind).rglob(f"{split}-*.parquet")) if own else []

    def _root(self) -> Path | None:
        if self._shards("train") and self._shards("test"):
            return data_dir()
        roots = filter(None, (data_dir(), cache_dir() / "data" / self.kind))
        return next((root for root in roots if (root / self.torchvision_folder).is_dir()), None)

    @download_timeout()
    def _download(self) -> Path:
        """Download to a temporary folder, and move it into place once checksums and sizes pass."""
        root = cache_dir() / "data" / self.kind
        with locked(root.with_suffix(".lock")), TemporaryDirectory(dir=root.parent) as scratch:
            if not self._root():
                for name in self.sizes:
                    self._split(name, Path(scratch, "draft"), download=True)
                shutil.rmtree(root, ignore_errors=True)
                Path(scratch, "draft").rename(root)
        return root

    def _split(self, name: str, root: Path, download: bool = False) -> Split:
        try:
            if not download and (shards := self._shards(name)):
                split = Split.of(**cached_images(lambda: self._read_shards(shards), *shards))
            else:
                split = self.read_torchvision(root, name, download)
            if not len(split.x) == len(split.y) == self.sizes[name]:
                raise ValueError(f"{len(split):,} {name} examples, not {self.sizes[name]:,}")
        except WriteError:
            raise
        except READ_ERRORS as error:
            raise InputError(
                f"{self.title} could not be {'downloaded' if download else f'read from {root}'} "
                f"({first_line(error)}). Point HARNESS_DATA_DIR at a folder with a whole copy: "
                f"{self.torchvision_folder}/, or the hub's Parquet files in {self.kind}/."
            ) from error
        return split

    def _read_shards(self, shards: list[Path]) -> dict[str, Tensor]:
        table = parquet.read_table(shards)
        pixels = decode(table[self.image_column].to_pylist(), len(table))
        return {**pixels, "y": torch.tensor(table["label"].to_pylist())}


class Cifar10(Downloadable, kind="cifar10"):
    """CIFAR-10: 50,000 and 10,000 colour images in ten classes (Krizhevsky, 2009)."""

    title = "CIFAR-10"
    class_names: ClassVar[list[str]] = [
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ]
    sizes: ClassVar[dict[str, int]] = {"train": 50_000, "test": 10_000}
    test_labels_crc = 0xBADA58C9
    image_column = "img"
    torchvision_folder = "cifar-10-batches-py"

    def read_torchvision(self, root: Path, split: str, download: bool) -> Split:
        from torchvision.datasets import CIFAR10

        data = CIFAR10(root, train=split == "train", download=download)
        return Split.of(torch.from_numpy(data.data).permute(0, 3, 1, 2), torch.tensor(data.targets))


class Mnist(Downloadable, kind="mnist"):
    """MNIST: 60,000 and 10,000 handwritten digits (LeCun, Cortes and Burges, 1998)."""

    title = "MNIST"
    class_names = DIGITS
    sizes: ClassVar[dict[str, int]] = {"train": 60_000, "test": 10_000}
    test_labels_crc = 0xEE8604D9
    image_column = "image"
    torchvision_folder = "MNIST/raw"

    def read_torchvision(self, root: Path, split: str, download: bool) -> Split:
        if download:
            from torchvision.datasets import MNIST

            MNIST(root, download=True)
        stem = root / self.torchvision_folder / ("train" if split == "train" else "t10k")
        images = _read_idx(Path(f"{stem}-images-idx3-ubyte"), header=16)
        labels = _read_idx(Path(f"{stem}-labels-idx1-ubyte"), header=8)
        return Split.of(images.reshape(-1, 1, 28, 28), labels)


def _read_idx(path: Path, header: int) -> Tensor:
    # torchvision would unpack a .gz where it lies, and that folder may be read-only.
    packed = path.with_suffix(".gz")
    content = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    return torch.tensor(np.frombuffer(content, np.uint8, offset=header))


class Digits(Dataset, kind="digits"):
    """scikit-learn's 1,797 digits of 8x8 pixels; every fourth is for testing. No download."""

    def read(self) -> Splits:
        from sklearn.datasets import load_digits

        digits = load_digits()
        x = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
        y = torch.tensor(digits.target)
        test = torch.arange(len(y)) % 4 == 0
        return Splits("Digits", DIGITS, Split.of(x[~test], y[~test]), Split.of(x[test], y[test]))
