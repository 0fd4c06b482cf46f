"""Images in folders: CLASS/IMAGE, and DomainBed's DOMAIN/CLASS/IMAGE."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Annotated, Self

import torch
from pydantic import BeforeValidator, Field, PositiveInt

from harness.contracts.splits import Split, Splits
from harness.data.dataset import DataPath, Dataset, Share
from harness.data.framing import Framing
from harness.data.images import Size, match_channels, read_files, size_of
from harness.errors import InputError, suggest
from harness.utils.mapped import join_rows
from harness.utils.names import plain, visible
from harness.utils.progress import console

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
    unlabelled: DataPath | None = None
    """A folder of new images for `unlabeled_target`, at any depth. No label is read."""

    def read(self) -> Splits:
        folders = split_folders(self.path)
        if folders and "test_share" in self.model_fields_set:
            raise InputError(f"{self.path} has its own split. Remove this.", "test_share")
        for folder in _folders(self.path, "CLASS/IMAGE") if folders else ():
            if folder not in folders.values():
                console.print(f"Left out {folder}, which is none of the splits beside it")
        found = {
            split: _classes(folder, "CLASS/IMAGE", self.classes)
            for split, folder in (folders or {"test": self.path}).items()
        }
        names = _class_names(found.values())
        new = _images_in(self.unlabelled) if self.unlabelled else []
        if self.unlabelled and not new:
            raise InputError(f"{self.unlabelled} is no folder of images.", "unlabelled")
        files = [file for own in found.values() for some in own.values() for file in some]
        size = self._size(files)
        parts = match_channels([_read(classes, names, size) for classes in found.values()])
        splits = dict(zip(found, parts, strict=True))
        origins = {
            split: [
                file.relative_to(self.path).as_posix() for own in classes.values() for file in own
            ]
            for split, classes in found.items()
        }
        if not folders:
            whole = splits["test"]
            train, test = whole.divide(
                len(whole) - max(round(self.test_share * len(whole)), 1), "images"
            )
            splits, origins = {"train": train, "test": test}, origins | {"train": origins["test"]}
        data = Splits(
            self.path.resolve().name, names, splits["train"], splits["test"], origins=origins
        )
        framing = Framing((size, size)) if isinstance(size, int) else size
        unlabelled = None
        if self.unlabelled:
            inputs = Split.without_labels(**read_files(new, size))
            if inputs.x.shape[1] > parts[0].x.shape[1]:
                raise InputError(
                    f"{self.unlabelled} is in colour, and {self.path} grey.", "unlabelled"
                )
            unlabelled = Splits.of_inputs(
                self.unlabelled.name, match_channels([parts[0][:1], inputs])[1]
            )
        return replace(data.with_splits(splits), framing=framing, unlabelled=unlabelled)

    def _size(self, files: list[Path]) -> Size:
        """Images that must be resized anyway are resized as the suite's pretrained model asks."""
        if not ((own := self._readers.framing()) and own.final):
            return self.size
        if self.size:
            return own if own.final == (self.size, self.size) else self.size
        return own if len(set(map(size_of, files))) > 1 else None


def split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split, if the root holds those and not classes."""
    folders = _folders(root, "CLASS/IMAGE")
    splits: dict[str, Path] = {}
    for folder in (folder for folder in folders if plain(folder.name) in SPLIT_NAMES):
        if (other := splits.setdefault(SPLIT_NAMES[plain(folder.name)], folder)) != folder:
            raise InputError(f"both {other} and {folder} name one split. Rename one.", "path")
    if "train" not in splits or len(splits) < 2:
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
        found = {
            name: _classes(self.path / name, "DOMAIN/CLASS/IMAGE", self.classes) for name in names
        }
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


def _images_in(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in SUFFIXES and _shown(file.relative_to(folder))
    )


def _classes(root: Path, layout: str, named: Sequence[object] | None) -> Classes:
    """Unless the suite has `named` them, the folders must look like classes."""
    classes: Classes = defaultdict(list)  # macOS and Linux may each have saved a class's name
    for folder in _folders(root, layout):
        classes[visible(folder.name)] += _images_in(folder)
    if not any(classes.values()):
        raise InputError(f"{root} holds no images. Lay them out as {layout}.", "path")
    found = {name: files for name, files in classes.items() if files}
    if not named:
        _check_levels(root, found, layout)
    return found


def _check_levels(root: Path, classes: Classes, layout: str) -> None:
    """A class may have subfolders. A split, a domain or a wrapping folder has classes in them."""
    below = {  # the subfolders that hold each one's images, and "" for those in none
        name: {"".join(file.relative_to(root).parent.parts[1:2]) for file in own}
        for name, own in classes.items()
    }
    shared = Counter(inner for inners in below.values() for inner in inners - {""})
    flat = any(inners == {""} for inners in below.values())
    for name, inners in below.items():
        common = sorted(inner for inner in inners if shared[inner] > 1)
        split = plain(name) in SPLIT_NAMES and inners != {""}
        wraps = "" not in inners and len(inners) > 1 and (flat or len(below) == 1)
        if split or wraps or len(common) > 1:
            raise InputError(
                f"{root / name} holds folders such as '{(common or sorted(inners))[-1]}', so it "
                f"looks like a split, a domain or an extra level, and not a class. The layout is "
                f"{layout}. Correct the 'path', use the kind 'domains' for domains or, if these "
                "are the classes, list them under 'classes'.",
                "path",
            )


def _class_names(domains: Iterable[Classes]) -> list[str]:
    spellings: dict[str, str] = {}
    for classes in domains:
        for name, files in classes.items():
            if (other := spellings.setdefault(plain(name), name)) != name:
                raise InputError(
                    f"there are classes '{other}' and '{name}' ({files[0]}). Rename one.", "path"
                )
    return sorted(spellings.values())


def _read(classes: Classes, names: list[str], size: Size) -> Split:
    files = [file for members in classes.values() for file in members]
    labels = [names.index(name) for name, members in classes.items() for _ in members]
    return Split.of(y=torch.tensor(labels), **read_files(files, size))
