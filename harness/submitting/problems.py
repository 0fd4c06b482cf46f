"""The small problems on which `harness check` tries a method."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from tempfile import TemporaryDirectory

from harness.audit.per_example.threat import RadiusThreat
from harness.contracts.method import Method
from harness.contracts.threat import blob_suites
from harness.contracts.trial import ContractError
from harness.submitting.attack_path import AttackPath
from harness.submitting.check_suite import (
    CheckSuite,
    Keys,
    runnable,
    small_settings,
)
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
        self.threat, self.certifies = first.threat, first.certifies
        self.must_be_audited = thorough or self.certifies
        self.suites = [first, *found] if self.certifies or self.threat.takes else [first]

    def each(self, check: Callable[[CheckSuite], object]) -> None:
        for suite in self.suites:
            with naming(suite):
                check(suite)

    def easier(self) -> Iterator[CheckSuite]:
        """Larger and better separated problems, for a method that has certified nothing so far."""
        if not isinstance(self.threat, RadiusThreat):
            return
        given = self.offered[0]["threat_model"]
        offered = [
            keys
            for n in (150, 1500)
            for keys in blob_suites(given, kind="clusters", labels=[[n, 0], [0, n]], shape=[32])
        ]
        yield from runnable(self.method, offered, self.settings, patient=True)
        if self.method.example:
            yield from runnable(self.method, offered, self.settings | self.method.example)

    @cached_property
    def paths(self) -> list[tuple[CheckSuite, AttackPath]]:
        """Paths to another class, on the two largest problems that have one, and on the widest."""
        if not (self.certifies and isinstance(self.threat, RadiusThreat)):
            return []

        def found(suites: Iterable[CheckSuite]) -> Iterator[tuple[CheckSuite, AttackPath]]:
            for suite in suites:
                assert isinstance(suite.threat, RadiusThreat)
                if path := AttackPath.find(suite.trial(), suite.threat, suite.limits):
                    yield suite, path

        largest = sorted(self.suites, key=lambda suite: -len(suite.data.train))
        paths = list(islice(found(largest), 2))
        # With many inputs the classes lie far apart, so a vote can be unanimous.
        widest = max(largest, key=lambda suite: suite.data.train.x.numel())
        if len(paths) == 2 and all(suite is not widest for suite, _ in paths):
            paths += found([widest])
        return paths or list(islice(found(self.easier()), 1))


@contextmanager
def naming(suite: CheckSuite) -> Iterator[None]:
    """Adds the problem and the settings to a failure."""
    try:
        yield
    except ContractError as error:
        raise ContractError(f"{str(error).rstrip('.')}. This was on {suite}") from None


@contextmanager
def without_cache() -> Iterator[None]:
    """Uses an empty cache, as cached work would make any second run agree with the first."""
    with TemporaryDirectory() as folder, environment(HARNESS_CACHE_DIR=folder):
        yield
