"""Images in folders: CLASS/IMAGE, and DomainBed's DOMAIN/CLASS/IMAGE."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Annotated, Self

import torch
from pydantic import BeforeValidator, Field, PositiveInt

from harness.contracts.splits import Split, Splits
from harness.data.dataset import DataPath, Dataset, Share
from harness.data.images import match_channels, read_files
from harness.errors import InputError, suggest
from harness.utils.mapped import join_rows
from harness.utils.names import plain, visible

# Includes formats that Pillow may not read, so that those raise an error instead of being skipped.
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

# YAML reads the name of domain 15 as a number.
Name = Annotated[str, BeforeValidator(str, json_schema_input_type=str | int)]
Classes = dict[str, list[Path]]


class Images(Dataset, kind="images"):
    """A folder of CLASS/IMAGE, or one with train/CLASS/IMAGE and test/CLASS/IMAGE."""

    test_only = True

    path: DataPath
    """The folder of images, beside the suite or in HARNESS_DATA_DIR."""
    size: PositiveInt | None = None
    """Resizes images to a square of so many pixels a side; needed if their sizes vary."""
    test_share: float = Field(1, gt=0, le=1)
    """The fraction of a folder without splits that is tested on; the rest is trained on."""

    def read(self) -> Splits:
        folders = _split_folders(self.path)
        if folders and "test_share" in self.model_fields_set:
            raise InputError(f"{self.path} has its own split. Remove this.", "test_share")
        found = {
            split: _classes(folder, "CLASS/IMAGE")
            for split, folder in (folders or {"test": self.path}).items()
        }
        names = _class_names(found.values())
        parts = [_read(classes, names, self.size) for classes in found.values()]
        splits = dict(zip(found, match_channels(parts), strict=True))
        origins = {
            split: [
                file.relative_to(self.path).as_posix() for own in classes.values() for file in own
            ]
            for split, classes in found.items()
        }
        if not folders:
            whole = splits["test"]
            train, test = whole.divided(
                len(whole) - max(round(self.test_share * len(whole)), 1), "images"
            )
            splits, origins = {"train": train, "test": test}, origins | {"train": origins["test"]}
        data = Splits(
            self.path.resolve().name, names, splits["train"], splits["test"], origins=origins
        )
        return data.with_splits(splits)


def _split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split, if the root holds those and not classes."""
    folders = _folders(root, "CLASS/IMAGE")
    splits = {SPLIT_NAMES.get(plain(folder.name), ""): folder for folder in folders}
    if "" in splits or "train" not in splits or not 1 < len(splits) == len(folders):
        return {}
    return splits if "test" in splits else {"train": splits["train"], "test": splits["validation"]}


class Domains(Dataset, kind="domains"):
    """A folder of DOMAIN/CLASS/IMAGE, as in DomainBed. Each domain is held out in turn."""

    path: DataPath
    """The folder with a subfolder per domain, beside the suite or in HARNESS_DATA_DIR."""
    test: Name | None = None
    """The one domain to test on; null tests in turn on each that `train` does not list."""
    train: list[Name] | None = Field(None, min_length=1)
    """The domains to train on; null is all but the test domain."""
    pairs: bool = False
    """Trains on one domain at a time, which gives a data set for each source and target."""
    size: PositiveInt | None = None
    """Resizes images to a square of so many pixels a side; needed if their sizes vary."""
    target_share: Share = 0.2
    """The fraction of the test domain that is set aside as target data, for methods that adapt."""

    def variants(self) -> list[Self]:
        names = self._names()
        tests = [self.test] if self.test else [n for n in names if n not in (self.train or ())]
        if not tests:
            raise InputError("every domain is trained on. Leave one to test on.", "train")
        if not self.pairs:
            return [self.model_copy(update={"test": test}) for test in tests]
        return [
            self.model_copy(update={"train": [source], "test": test, "pairs": False})
            for source, test in permutations(names, 2)
            if test in tests and source in (self.train or names)
        ]

    def read(self) -> Splits:
        names = self._names()
        if self.test is None or self.pairs:
            raise InputError("here it is one data set. Name its 'test' domain, without 'pairs'.")
        sources = [name for name in names if name in (self.train or names) and name != self.test]
        found = {name: _classes(self.path / name, "DOMAIN/CLASS/IMAGE") for name in names}
        # Classes are numbered over all domains, so a domain that lacks one keeps the same labels.
        classes, used = _class_names(found.values()), [*sources, self.test]
        *parts, test = match_channels([_read(found[name], classes, self.size) for name in used])
        train = Split.of(
            join_rows([part.x for part in parts]),
            torch.cat([part.y for part in parts]),
            torch.repeat_interleave(torch.tensor(list(map(len, parts)))),
            torch.cat([part.stored for part in parts]) if self.size else None,
        )
        test = replace(test, group=torch.full_like(test.y, len(parts)))
        origin = ", ".join(sources) if self.train else "the rest"
        title = f"{self.path.resolve().name}: {origin} → {self.test}"
        return Splits(title, classes, train, test, used, shifted=True)

    def _names(self) -> list[str]:
        names = [folder.name for folder in _folders(self.path, "DOMAIN/CLASS/IMAGE")]
        if len(names) < 2:
            message = f"{self.path} has one folder, {names[0]}, and not one per domain."
            raise InputError(f"{message} Is that the one you meant?", "path")
        for key, given in (("test", [self.test] if self.test else []), ("train", self.train or [])):
            for name in set(given) - set(names):
                raise InputError(f"there is no domain '{name}'. {suggest(name, names)}", key)
        if self.test in (self.train or ()):
            raise InputError(f"'{self.test}' is the test domain. Do not train on it.", "train")
        return names


def _shown(path: Path) -> bool:
    return not any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _folders(root: Path, layout: str) -> list[Path]:
    folders = sorted(path for path in root.glob("*/") if _shown(path.relative_to(root)))
    if not folders:
        fault = "holds no folders" if root.is_dir() else "is not a folder"
        raise InputError(
            f"{root} {fault}. Put the images there, or under HARNESS_DATA_DIR, as {layout}.", "path"
        )
    return folders


def _classes(root: Path, layout: str) -> Classes:
    classes: Classes = defaultdict(list)  # macOS and Linux may each have saved a class's name
    for folder in _folders(root, layout):
        classes[visible(folder.name)] += sorted(
            file
            for file in folder.rglob("*")
            if file.suffix.lower() in SUFFIXES and _shown(file.relative_to(folder))
        )
    if not any(classes.values()):
        raise InputError(f"{root} holds no images. Lay them out as {layout}.", "path")
    return {name: files for name, files in classes.items() if files}


def _class_names(domains: Iterable[Classes]) -> list[str]:
    spellings: dict[str, str] = {}
    for classes in domains:
        for name, files in classes.items():
            if (other := spellings.setdefault(plain(name), name)) != name:
                raise InputError(
                    f"there are classes '{other}' and '{name}' ({files[0]}). Rename one.", "path"
                )
    return sorted(spellings.values())


def _read(classes: Classes, names: list[str], size: int | None) -> Split:
    files = [file for members in classes.values() for file in members]
    labels = [names.index(name) for name, members in classes.items() for _ in members]
    return Split.of(y=torch.tensor(labels), **read_files(files, size))
