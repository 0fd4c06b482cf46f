"""The small problems on which `harness check` tries a method."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random
from tempfile import TemporaryDirectory

from harness.contracts.checks import Keys, naming
from harness.contracts.method import Method
from harness.data import Dataset
from harness.data.blobs import MOST_INPUTS
from harness.errors import InputError
from harness.submitting.check_settings import SettingsSearch, small_settings
from harness.submitting.check_suite import CheckSuite
from harness.utils.environment import environment

CLASSES = (2, 2, 3, 4, 5, 7, 10, 10, 16, 40)
PER_CLASS = (4, 8, 15, 30, 60, 120)
MOST_EXAMPLES = 1200
SHAPES = ([2], [5], [20], [1, 8, 8], [3, 4, 4])
RANGES = ((0, 1), (0, 1), (0, 1), (-1, 1), (0.4, 0.6), (0, 255))
MOST_REFUSED = 30  # problems in a row that the method cannot run on


@dataclass(frozen=True)
class BoardTerms:
    """What varied problems keep of the board that a method was submitted to."""

    threat: Keys
    shape: list[int]


class Problems:
    """A method on the check suites of one threat model."""

    def __init__(
        self,
        method: type[Method],
        offered: list[Keys],
        settings: Keys,
        thorough: bool,
        board: BoardTerms | None = None,
    ) -> None:
        self.method, self.offered, self.settings, self.board = method, offered, settings, board
        self.search = SettingsSearch(method)
        found = self.search.runnable(offered, settings)
        # If it runs on none, the checks show its error on the first that accepts it.
        first = next(found, None) or CheckSuite.first(
            method, offered, small_settings(method, settings)
        )
        self.threat, self.checks, self.certifies = first.threat, first.checks, first.certifies
        self.must_be_audited = thorough or self.certifies
        self.suites = [first, *found] if self.certifies or self.threat.traits.takes else [first]

    def each(self, check: Callable[[CheckSuite], object]) -> None:
        for suite in self.suites:
            with naming(suite):
                check(suite)

    def easier(self) -> Iterator[CheckSuite]:
        """For a method that has certified nothing so far."""
        offered = self.checks.easier_suites(self.offered[0]["threat_model"])
        yield from self.search.runnable(offered, self.settings, patient=True)
        if self.method.example:
            yield from self.search.runnable(offered, self.settings | self.method.example)

    def varied(self, stream: Random) -> Iterator[CheckSuite]:
        """Problems without end, which differ in what real boards differ in."""
        refused = 0
        while refused < MOST_REFUSED:
            dataset = self._dataset(stream)
            settings = self._smaller(stream) if stream.random() < 0.5 else self.settings
            keys = {"dataset": dataset, "threat_model": self._threat(dataset)}
            suite = self.search.nearest(keys, settings)
            refused = 0 if suite else refused + 1
            yield from filter(None, [suite])

    def _smaller(self, stream: Random) -> Keys:
        """Sizes such as k, from the example's up to the submitted. A search covers these better."""
        fields, settings = self.method.model_fields, dict(self.settings)
        for name, least in self.method.example.items():
            most = settings.get(name, fields[name].default if name in fields else None)
            if type(least) is int and type(most) is int and 0 < least < most:
                settings[name] = round(least * (most / least) ** stream.random() ** 2)
        return settings

    def _dataset(self, stream: Random) -> Keys:
        n_classes, shape = stream.choice(CLASSES), stream.choice(SHAPES)
        if self.board and math.prod(self.board.shape) <= MOST_INPUTS and stream.random() < 0.4:
            shape = self.board.shape
        n = min(n_classes * stream.choice(PER_CLASS), MOST_EXAMPLES)
        # A setting that is derived from the size steps at a round number, a square or a power.
        steps = n, 10 * math.ceil(n / 10), 100 * math.ceil(n / 100), round(n**0.5) ** 2
        n = stream.choice([*steps, 2 ** round(math.log2(n))]) + stream.choice([-1, 0])
        return {"kind": "assorted", "n": n, "n_classes": n_classes, "shape": shape} | {
            "range": stream.choice(RANGES),
            "seed": stream.getrandbits(16),
        }

    def _threat(self, dataset: Keys) -> Keys:
        """A board's own terms. Without one, those that suit this data."""
        if self.board:
            return self.board.threat
        keys: Keys = self.offered[0]["threat_model"]
        if dataset["range"] != RANGES[0]:
            with suppress(InputError):
                return keys | self.threat.usual_settings(Dataset.model_validate(dataset).read())
        return keys


@contextmanager
def without_cache() -> Iterator[None]:
    """Uses an empty cache, as cached work would make any second run agree with the first."""
    with TemporaryDirectory() as folder, environment(HARNESS_CACHE_DIR=folder):
        yield
