"""Train on one data set and test on another, or on a corrupted copy."""

from dataclasses import replace
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import interpolate

from harness.contracts.kinds import ByName
from harness.contracts.splits import Split, Splits, as_float
from harness.data.corruptions import Corruption, corrupt
from harness.data.dataset import Dataset, Share
from harness.data.frames import Frames
from harness.errors import InputError, located
from harness.utils.names import plain

LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as Pillow has it


class Pair(Dataset, kind="pair"):
    """The training split of `source`, and the test split of `target`, perhaps corrupted."""

    source: Annotated[Dataset, ByName]
    """The data set whose training split is trained on."""
    target: Annotated[Dataset, ByName] | None = None
    """The data set whose test split is tested on; null is the source."""
    corruption: Corruption | None = None
    """A corruption of the test images, or `label_shift`, which makes later classes rarer."""
    severity: int = Field(3, ge=1, le=5)
    """The strength of the `corruption`, from 1 (mild) to 5."""
    target_share: Share = 0.2
    """The fraction of the test split that is set aside as target data, for methods that adapt."""

    @model_validator(mode="after")
    def _is_a_shift(self) -> Self:
        if not (self.target or self.corruption):
            raise InputError("a pair needs a 'target', a 'corruption' or both.")
        if "severity" in self.model_fields_set and not self.corruption:
            raise InputError("'severity' grades a 'corruption'. Name one.", "severity")
        return self

    def read(self) -> Splits:
        with located("source"):
            readers = replace(self._readers, scored=False)  # only the pair's own splits count
            source = self.source.read_by(readers).load()
        with located("target" if self.target else "source"):
            target = self.target.read_by(readers).load() if self.target else source
            test = (self.target or self.source).decoded(target.test)
            if not (source.classified and target.classified):
                raise InputError("both sides of a pair need examples with classes.")
            if not len(source.train):
                raise InputError(
                    "the source has no training examples. Of images, set a 'test_share'."
                )
            labels = _renumbered(target.class_names, source.class_names)[test.y]
            test = _in_units(test, target, source)
            train_x, test_x = _matched(source.train.x, test.x)
        matched = test_x.shape != test.x.shape or test_x.dtype != test.x.dtype
        test = replace(test.with_computed(test_x) if matched else test, y=labels)
        name = target.title if self.target else ""
        if self.corruption:
            with located("corruption"):
                test = corrupt(test, self.corruption, self.severity)
            name = f"{name} {self.corruption} {self.severity}".strip()
        names = source.group_names or ["source"]
        group = source.train.group if source.group_names else torch.zeros_like(source.train.y)
        train = replace(source.train, x=train_x, group=group)
        test = replace(test, group=torch.full_like(test.y, len(names)))
        title = f"{source.title} → {name}"
        settings = () if test.hashes is None else (self.corruption, self.severity)
        return Splits(
            title,
            source.class_names,
            train,
            test,
            [*names, "target"],
            source.input_names,
            shifted=True,
            scaling=source.scaling,
            framing=source.framing,
            identity=(*source.identity, *target.identity, *settings),
        )

    def frames(self) -> Frames | None:
        source, target = self.source.frames(), (self.target or self.source).frames()
        if not (source and target):
            return None
        lacking = dict.fromkeys(
            {*source.train.columns} - {*target.test.columns}, "the target lacks."
        )
        return replace(source, test=target.test, withheld=source.withheld | lacking)


def _in_units(test: Split, target: Splits, source: Splits) -> Split:
    """A target's table must have the source's inputs, and is standardised as the source is."""
    if source.input_names and target.input_names and source.input_names != target.input_names:
        odd = set(source.input_names) ^ set(target.input_names)
        raise InputError(
            "the two tables have other inputs"
            + (f", such as '{min(odd)}'" if odd else ", or have them in another order")
            + ". Use one table, with the target as its 'test' file."
        )
    if target.scaling is source.scaling:
        return test
    x = test.x if test.beside is None else test.beside
    x = x if target.scaling is None else x * target.scaling[1] + target.scaling[0]
    x = x if source.scaling is None else (x - source.scaling[0]) / source.scaling[1]
    return replace(test, x=x) if test.beside is None else replace(test, beside=x)


def _renumbered(own: list[str], wanted: list[str]) -> Tensor:
    numbers = {plain(name): number for number, name in enumerate(wanted)}
    numbered = own == list(map(str, range(len(own)))) and len(own) <= len(wanted)
    if numbered and not any(name.lstrip("-").isdigit() for name in wanted):
        return torch.arange(len(own))  # the source's own class numbers
    if strange := [name for name in own if plain(name) not in numbers]:
        raise InputError(
            f"the source has no class '{strange[0]}'. Classes are matched by name, and it has: "
            f"{', '.join(wanted[:20])}. Keep those in common with 'classes'."
        )
    return torch.tensor([numbers[plain(name)] for name in own])


def _matched(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Convert target images to the source's size and channels, as bytes. Others must match."""
    same_kind = source.is_floating_point() == target.is_floating_point()
    if same_kind and source.shape[1:] == target.shape[1:]:
        return source, target.to(source.dtype)
    source, target = (x[:, None] if x.ndim == 3 else x for x in (source, target))
    for x in (source, target):
        in_range = x.dtype == torch.uint8 or 0 <= x.min() <= x.max() <= 1
        if x.ndim != 4 or x.shape[1] not in (1, 3) or not in_range:
            raise InputError(
                f"the source's inputs have shape {tuple(source.shape[1:])} and the target's "
                f"{tuple(target.shape[1:])}. Only images, as bytes or in [0, 1], are made to match."
            )
    pixels = as_float(target).float()
    if pixels.shape[1] > source.shape[1]:
        pixels = (pixels * torch.tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
    pixels = interpolate(pixels, source.shape[2:], mode="bilinear", antialias=True)
    pixels = pixels.expand(-1, source.shape[1], -1, -1)
    source = source if source.dtype == torch.uint8 else (255 * source).round().byte()
    return source, (255 * pixels).round().byte()
