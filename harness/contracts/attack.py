"""An attack that anyone can add to the audit of a threat model."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from harness.contracts.kinds import Kind
from harness.contracts.method import Task


class Attack(Kind, family="attack"):
    """Proposes witnesses against any method. A suite names it under `attacks`."""

    against: ClassVar[tuple[type[Kind], ...]] = ()  # the threat models whose witnesses it gives

    def check(self, task: Task) -> None:
        """Raise InputError if it could do nothing on this task."""

    @abstractmethod
    def propose(self, target: Any) -> Iterable[Any]:
        """Yields witnesses, the most promising first. The audit validates and replays them."""
