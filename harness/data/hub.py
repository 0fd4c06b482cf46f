"""Any set of labelled images or texts that the `datasets` library can load."""

from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, PositiveInt

from harness.contracts.splits import Split, Splits
from harness.data.dataset import Dataset, data_dir
from harness.data.hub_files import HubName, hub_title
from harness.data.images import decode, match_channels
from harness.data.texts import MAX_BYTES, encode_texts
from harness.errors import InputError, first_line, suggest
from harness.utils.cache import cache_dir, digest
from harness.utils.files import write_text


def _in_data_folder(name: str | Path) -> str | Path:
    folder = data_dir()
    return (folder / name).resolve() if folder and (folder / name).is_dir() else name


class HuggingFaceDataset(Dataset, kind="huggingface"):
    """Images or texts on the Hugging Face hub, or in a local folder, read through `datasets`."""

    is_private = True

    name: Annotated[HubName, AfterValidator(_in_data_folder)]
    """The data set's name on the hub, or a folder beside the suite or in HARNESS_DATA_DIR."""
    subset: str | None = None
    """The name of its configuration; null is its default one."""
    revision: str | None = None
    """A branch, tag or commit on the hub; null is the main branch."""
    train_split: str = "train"
    """The name of the split to train on."""
    test_split: str = "test"
    """The name of the split to test on, which must have labels."""
    image_column: str | None = None
    """The column of images; null finds it by its type, if there is only one."""
    text_column: str | None = None
    """The column of texts; null finds it by its type, if there is only one and no images."""
    max_bytes: PositiveInt = MAX_BYTES
    """Texts are cut to so many bytes of UTF-8."""
    label_column: str | None = None
    """The ClassLabel column; null finds it by its type, if there is only one."""
    size: PositiveInt | None = None
    """Resizes images to a square of so many pixels a side; needed if their sizes vary."""

    def downloads(self) -> list[str]:
        available = isinstance(self.name, Path) or self._download_marker().exists()
        return [] if available else [f"the data set {self.name}"]

    def _download_marker(self) -> Path:
        key = digest(str(self.name), self.subset, self.revision)
        return cache_dir() / "datasets" / "loaded" / key

    def read(self) -> Splits:
        import datasets

        try:
            train, test = datasets.load_dataset(
                str(self.name),
                self.subset,
                split=[self.train_split, self.test_split],
                revision=self.revision,
                cache_dir=str(cache_dir() / "datasets"),
            )
        except Exception as error:  # each format and protocol raises its own type
            raise InputError(
                f"'{self.name}' could not be loaded ({first_line(error)}). "
                "Check its name and splits, and the network.",
                "name",
            ) from error
        write_text(self._download_marker(), "")
        columns = train.features
        label = self._column("label_column", columns, datasets.ClassLabel)
        labels = [
            self._labels(rows, label, key)
            for rows, key in ((train, "train_split"), (test, "test_split"))
        ]
        texts = {
            n: c
            for n, c in columns.items()
            if getattr(c, "dtype", "") in ("string", "large_string")
        }
        pictured = self.image_column or any(isinstance(c, datasets.Image) for c in columns.values())
        if self.text_column or (texts and not pictured):
            if not texts:
                raise InputError(f"no column of {', '.join(columns)} holds text.", "text_column")
            text = self._column("text_column", texts, datasets.Value)
            first, second = map(
                Split.of, encode_texts([train[text], test[text]], self.max_bytes), labels
            )
        else:
            image = self._column("image_column", columns, datasets.Image)
            cast = [rows.cast_column(image, datasets.Image(decode=False)) for rows in (train, test)]
            pixels = (decode((row[image] for row in rows), len(rows), self.size) for rows in cast)
            first, second = match_channels(
                [Split.of(y=y, **own) for y, own in zip(labels, pixels, strict=True)]
            )
        return Splits(hub_title(self.name), columns[label].names, first, second)

    def _labels(self, rows: Any, column: str, key: str) -> torch.Tensor:
        labels = list(rows[column]) if column in rows.features else []
        if not labels or any(y is None or y < 0 for y in labels):
            raise InputError(
                f"split '{getattr(self, key)}' lacks labels. Set '{key}' to one that has them.", key
            )
        return torch.tensor(labels)

    def _column(self, key: str, columns: dict[str, Any], wanted: type) -> str:
        fitting = [name for name, feature in columns.items() if isinstance(feature, wanted)]
        chosen: str | None = getattr(self, key)
        if not fitting:
            raise InputError(
                f"no column of {', '.join(columns)} has the type {wanted.__name__}. "
                "Cast one with `datasets` and save it."
            )
        if chosen is None and len(fitting) == 1:
            return fitting[0]
        if chosen is None or chosen not in fitting:
            hint = suggest(chosen, fitting)
            raise InputError(f"set '{key}' to a column of type {wanted.__name__}. {hint}", key)
        return chosen
