"""The small problems on which `harness check` tries a method."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from harness.contracts.checks import Keys, naming
from harness.contracts.method import Method
from harness.submitting.check_suite import CheckSuite, runnable, small_settings
from harness.utils.environment import environment


class Problems:
    """A method on the check suites of one threat model."""

    def __init__(
        self, method: type[Method], offered: list[Keys], settings: Keys, thorough: bool
    ) -> None:
        self.method, self.offered, self.settings = method, offered, settings
        found = runnable(method, offered, settings)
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
        yield from runnable(self.method, offered, self.settings, patient=True)
        if self.method.example:
            yield from runnable(self.method, offered, self.settings | self.method.example)


@contextmanager
def without_cache() -> Iterator[None]:
    """Uses an empty cache, as cached work would make any second run agree with the first."""
    with TemporaryDirectory() as folder, environment(HARNESS_CACHE_DIR=folder):
        yield
