"""Loads a suite's data sets one at a time, because a sweep's would not all fit in memory."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import torch

from harness.contracts.threat import ThreatModel
from harness.data import Dataset, Generated, Split, Splits
from harness.data.dataset import Readers
from harness.data.frames import with_cells
from harness.errors import InputError, located, not_applicable
from harness.features.stored import Stored
from harness.results.logs import check_labels, labels_of, read_log
from harness.suite.entries import DataEntry, Examples
from harness.utils.cache import digest

LIMIT_SEED = 0  # fixed, so that a limit keeps the same examples in every run and for every seed


@dataclass(frozen=True, eq=False)
class Loaded:
    data: Splits  # with the chosen test examples only
    n_available: int
    notes: list[str]
    dataset: Dataset

    @cached_property
    def for_fitted(self) -> Splits:
        """With a table's own cells. Other data is as it is."""
        frames = self.dataset.frames() if self.data.class_names else None
        return with_cells(self.data, frames) if frames else self.data

    @cached_property
    def digest(self) -> str:
        return self.data.digest()


@dataclass(frozen=True, eq=False)
class Source:
    entry: DataEntry
    examples: Examples
    limit: int | None
    threat: ThreatModel
    stored: Stored | None = None  # features that take the place of its inputs
    wants_raw: bool = False
    readers: Readers = field(default_factory=Readers)

    @cached_property
    def raw(self) -> "Source":
        """The same examples, with their inputs as they are before any feature step."""
        return replace(self, wants_raw=True) if self.stored else self

    def load(self, seed: int) -> Loaded:
        return _load(self, seed if isinstance(self.entry.dataset, Generated) else None)

    def identity(self, seed: int) -> str:
        """A hash of the data. Synthetic data is hashed by its settings, without drawing it."""
        dataset = self.entry.dataset
        if not isinstance(dataset, Generated):
            return self.load(seed).digest
        examples = self.examples
        chosen = (examples.log, examples.every, examples.first, self.limit)
        return digest(dataset.for_seed(seed).config(), *chosen)


@lru_cache(maxsize=1)  # jobs come in the order of their data
def _load(source: Source, seed: int | None) -> Loaded:
    entry = source.entry
    dataset = entry.dataset.read_by(source.readers)
    if isinstance(dataset, Generated) and seed is not None:
        dataset = dataset.for_seed(seed)
    stored = source.stored
    with located(*entry.at):
        whole = dataset.load(stored.read(dataset, source.wants_raw)) if stored else dataset.load()
    with located("examples"):
        test = _choose(whole, source.examples, source.limit) if len(whole.test) else whole.test
    with located(*entry.at):
        data = replace(whole, test=test if stored else dataset.decoded(test))
        with not_applicable():
            data = source.threat.arrange(data)
    return Loaded(data, len(whole.test), [*whole.notes, *whole.lone_classes()], dataset)


def _choose(data: Splits, examples: Examples, limit: int | None) -> Split:
    test = data.test
    if data.reordered and (examples.log or examples.every > 1 or examples.first):
        raise InputError(
            f"this copy of {data.title} does not have its test examples in the official order, so "
            "these would be other examples than in published results. Use torchvision's copy: "
            "move this one out of HARNESS_DATA_DIR, and that one is downloaded."
        )
    if examples.log:
        with located("log"):
            logged = labels_of(read_log(examples.log))
            check_labels(logged, examples.log, test.labels(), data.title)
        test = test[torch.isin(test.index, torch.tensor(list(logged)))]
    test = test[test.index % examples.every == 0][: examples.first]
    if not len(test):
        raise InputError("no test example is left. Make 'every' smaller.", "every")
    kept = np.random.default_rng(LIMIT_SEED).permutation(len(test))[:limit]
    return test[torch.from_numpy(np.sort(kept))]
