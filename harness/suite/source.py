"""Loads a suite's data sets one at a time, because a sweep's would not all fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import torch

from harness.contracts.threat import ThreatModel
from harness.data import Dataset, Generated, Split, Splits
from harness.data.dataset import Readers
from harness.data.frames import Frames, with_cells
from harness.errors import InputError, located, not_applicable
from harness.features.stored import Stored
from harness.results.logs import check_labels, labels_of, read_log
from harness.suite.entries import DataEntry, Examples
from harness.utils.cache import digest
from harness.utils.reads import note_read, recording_reads

LIMIT_SEED = 0  # fixed, so that a limit keeps the same examples in every run and for every seed


_shared: ContextVar[dict[str, "Whole"] | None] = ContextVar("shared data", default=None)


@contextmanager
def sharing_data() -> Iterator[None]:
    """Meanwhile, threat models that follow each other on one data set read its files once."""
    token = _shared.set({} if (kept := _shared.get()) is None else kept)
    try:
        yield
    finally:
        _shared.reset(token)


@dataclass(frozen=True, eq=False)
class Whole:
    """A data set, before any examples are chosen."""

    dataset: Dataset
    data: Splits
    files: tuple[str, ...] = ()  # that were read

    @classmethod
    def of(cls, dataset: Dataset, readers: Readers) -> "Whole":
        dataset = dataset.read_by(readers)
        if (shared := _shared.get()) is None:
            return cls(dataset, dataset.load())
        key = digest(dataset.config(), readers.learn, readers.numbers, str(readers.framing()))
        if key not in shared:
            shared.clear()  # first, as two may not fit in memory
            with recording_reads() as opened:
                shared[key] = cls(dataset, dataset.load(), tuple(opened.read))
        for name in shared[key].files:
            note_read(name)
        return shared[key]

    @cached_property
    def frames(self) -> Frames | None:
        return self.dataset.frames()


@dataclass(frozen=True, eq=False)
class Loaded:
    data: Splits  # with the chosen test examples only
    n_available: int
    notes: list[str]
    whole: Whole

    @cached_property
    def for_fitted(self) -> Splits:
        """With a table's own cells. Other data is as it is."""
        frames = self.whole.frames if self.data.class_names else None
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
    dataset, stored = entry.dataset.read_by(source.readers), source.stored
    if isinstance(dataset, Generated) and seed is not None:
        dataset = dataset.for_seed(seed)
    with located(*entry.at):
        if stored:
            whole = Whole(dataset, dataset.load(stored.read(dataset, source.wants_raw)))
        else:
            whole = Whole.of(dataset, source.readers)
    data = whole.data
    with located("examples"):
        test = _choose(data, source.examples, source.limit) if len(data.test) else data.test
    if new := data.unlabelled:
        new = replace(new, test=_sample(new.test, source.limit))
    with located(*entry.at):
        test = test if stored else whole.dataset.decoded(test)
        with not_applicable():
            chosen = source.threat.arrange(replace(data, test=test, unlabelled=new))
    available = data.unlabelled if data.unlabelled and chosen.drawn_from else data
    notes = [*data.notes, *data.lone_classes()]
    return Loaded(replace(chosen, unlabelled=None), len(available.test), notes, whole)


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
    return _sample(test, limit)


def _sample(split: Split, limit: int | None) -> Split:
    kept = np.random.default_rng(LIMIT_SEED).permutation(len(split))[:limit]
    return split[torch.from_numpy(np.sort(kept))]
