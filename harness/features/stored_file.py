"""A file of stored features: 8 bits a value, with the labels, the recipe and a checksum."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from harness.contracts.splits import SPLITS, Split, Splits
from harness.errors import InputError, first_line, require_file
from harness.utils.cache import digest
from harness.utils.files import replacing
from harness.utils.mapped import map_rows

OPTIONAL = "group", "unit"  # of a split
KEPT = "title", "class_names", "group_names", "shifted", "reordered", "official_metric"


class Header(BaseModel):
    """What the features were made from, and how."""

    format_version: Literal[1] = 1
    dataset: dict[str, Any]  # as a suite writes it, without the keys that choose examples
    source: str  # the digest of that data
    step: dict[str, Any]
    description: str  # of the step
    outside_data: bool
    learns: bool
    credit: str
    data: dict[str, Any] = {}  # the fields in KEPT
    checksum: str = ""  # of the tensors, and of all the above

    @classmethod
    def read(cls, path: Path) -> Self:
        require_file(path, ".safetensors", "path")
        try:
            with safe_open(path, "pt") as file:
                return cls.model_validate_json((file.metadata() or {})["harness"])
        except (KeyError, OSError, SafetensorError, ValueError) as error:
            cause = f"{path} is not a whole file from `harness features` ({first_line(error)})."
            raise InputError(cause, "path") from error

    def sum_with(self, tensors: dict[str, Tensor]) -> str:
        named = (part for pair in sorted(tensors.items()) for part in pair)
        return digest(self.model_dump(mode="json", exclude={"checksum"}), *named)


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and the step of each row.

    A row's step depends on that row alone, so no inserted example can change another's features.
    """

    def steps(rows: Tensor) -> Tensor:
        return (rows.abs().amax(1, keepdim=True).float() / 127).clamp(min=1e-30)

    x = x.flatten(1)
    return map_rows(lambda rows: (rows / steps(rows)).round().char(), x), map_rows(steps, x)


def dequantise(codes: Tensor, steps: Tensor) -> Tensor:
    """One rounded product for each value, which is the same on every machine."""
    return map_rows(Tensor.float, codes).mul_(steps)


def write_features(path: Path, data: Splits, header: Header) -> None:
    tensors: dict[str, Tensor] = {}
    for name, split in data.splits.items():
        own = dict(zip(("codes", "steps"), quantise(split.x), strict=True))
        own |= {"y": split.y, "index": split.index}
        own |= {key: known for key in OPTIONAL if (known := getattr(split, key)) is not None}
        tensors |= {f"{name}.{column}": values.clone() for column, values in own.items()}
    header = header.model_copy(update={"data": {key: vars(data)[key] for key in KEPT}})
    header.checksum = header.sum_with(tensors)
    with replacing(path) as draft:
        draft.write_bytes(save(tensors, {"harness": header.model_dump_json()}))


def read_features(path: Path) -> Splits:
    header, tensors = Header.read(path), load_file(path)
    if header.sum_with(tensors) != header.checksum:
        raise InputError(f"{path} is damaged: it does not match its checksum. Get it again.")

    def split(name: str) -> Split:
        codes, steps, y, index = (tensors[f"{name}.{c}"] for c in ("codes", "steps", "y", "index"))
        known = {key: tensors.get(f"{name}.{key}") for key in OPTIONAL}
        return Split(dequantise(codes, steps), y, index, **known)

    splits: dict[str, Any] = {name: split(name) for name in SPLITS if f"{name}.y" in tensors}
    data = Splits(**header.data, **splits)
    return replace(data, official_metric=tuple(data.official_metric))
