"""`harness features`: stores a suite's first feature step, or makes a stored one again."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from harness.contracts.kinds import without_hashes
from harness.data import Dataset, Splits
from harness.errors import InputError, located
from harness.features import Step, with_features
from harness.features.stored import read_whole, recipe_of
from harness.features.stored_file import Header, dequantise, quantise, read_features, write_features
from harness.suite.entries import read_suite
from harness.suite.file import SuiteFile
from harness.suite.validation import check_inputs
from harness.utils.files import check_writable
from harness.utils.hardware import choose_devices


def make_features(
    file: SuiteFile, out: Path | None, limit: int | None, credit: str, device: str
) -> Iterator[str]:
    """Extracts the features, writes them to `out` if that is given, and says how they compare."""
    if out and out.exists():
        raise InputError(f"{out} exists already. Remove it, or choose another --out.")
    if out:
        check_writable(out.parent, "--out")
    file = file.by_threat()[0]
    with file.blamed():
        suite, written, _ = read_suite(file)
        dataset, *others = (variant.dataset for entry in written for variant in entry.variants())
        if others or not suite.features:
            raise InputError("features are stored for a suite with one data set and 'features'.")
        step, stored = suite.features[0], suite.stored
        if stored:
            step = Step.model_validate(stored.header.step, context=file.folders)
        elif not out:
            raise InputError("its features are not stored yet. Name a new file with --out.")
        if step.reads_labels:
            raise InputError(f"{step.kind} reads the training labels, so it cannot be stored.")
        if limit and (out or step.learns):
            raise InputError("--limit compares a sample, without --out, of a step that is frozen.")
        with located("dataset"):
            whole = stored.read(dataset, raw=True) if stored else read_whole(dataset)
        check_inputs(suite.model_copy(update={"features": [step]}), whole)
        with located("features", 0):
            steps = [(step, step.identity())]
        made = with_features(_sample(whole, limit), steps, choose_devices(device))
    x = _inputs(made)
    rounded = dequantise(*quantise(x))
    yield f"Rounding to 8 bits moves {len(x):,} examples' features by {_distance(rounded, x)}."
    if stored:
        kept = _inputs(_sample(read_features(stored.path), limit))
        yield f"They then differ from the stored ones by {_distance(rounded, kept)}."
    if out:
        credit = credit or (stored.header.credit if stored else "")
        write_features(out, made, header_for(dataset, whole, step, credit))
        yield f"Wrote {out}. As a suite's first step, it is {{kind: stored, path: {out.name}}}."


def header_for(dataset: Dataset, whole: Splits, step: Step, credit: str) -> Header:
    return Header(
        dataset=recipe_of(dataset),
        source=whole.digest(),
        step=without_hashes(step.config()),
        description=step.describe(),
        outside_data=dataset.outside_data or "outside_data" in step.uses,
        learns=step.learns or whole.scaling is not None,  # a table is standardised by its rows
        credit=credit,
    )


def _sample(data: Splits, limit: int | None) -> Splits:
    if not limit:
        return data
    return data.with_splits({n: s.divide(limit, "limit")[0] for n, s in data.splits.items()})


def _inputs(data: Splits) -> Tensor:
    return torch.cat([split.x.flatten(1) for split in data.splits.values()])


def _distance(x: Tensor, reference: Tensor) -> str:
    shares = (x - reference).norm(dim=1) / reference.norm(dim=1).clamp(min=1e-30)
    return f"{shares.mean():.3%} of their length on average, and {shares.max():.3%} at most"
