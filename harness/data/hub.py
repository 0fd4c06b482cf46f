"""Any image classification set that the `datasets` library can load."""

from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveInt

from harness.contracts.splits import Split, Splits
from harness.data.dataset import Dataset
from harness.data.hub_files import HubName, hub_title
from harness.data.images import decode, match_channels
from harness.errors import InputError, first_line, suggest
from harness.utils.cache import cache_dir, digest
from harness.utils.files import write_text


class HuggingFace(Dataset, kind="huggingface"):
    """An image set on the Hugging Face hub, or in a local folder, read through `datasets`."""

    name: HubName
    subset: str | None = None
    revision: str | None = None
    train_split: str = "train"
    test_split: str = "test"
    image_column: str | None = None
    label_column: str | None = None
    size: PositiveInt | None = None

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
        image = self._column("image_column", train.features, datasets.Image)
        label = self._column("label_column", train.features, datasets.ClassLabel)

        def split(rows: Any, key: str) -> Split:
            labels = list(rows[label]) if label in rows.features else []
            if not labels or any(y is None or y < 0 for y in labels):
                raise InputError(
                    f"split '{getattr(self, key)}' lacks labels. Set '{key}' to one that has them.",
                    key,
                )
            cells = (row[image] for row in rows.cast_column(image, datasets.Image(decode=False)))
            return Split.of(decode(cells, len(rows), self.size), torch.tensor(labels))

        first, second = split(train, "train_split"), split(test, "test_split")
        first, second = map(Split.of, match_channels([first.x, second.x]), (first.y, second.y))
        return Splits(hub_title(self.name), train.features[label].names, first, second)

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
