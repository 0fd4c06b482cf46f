"""Where a site and its repository are, and whose they are. Nothing is assumed about any of them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InputError
from harness.leaderboard.links import host


@dataclass(frozen=True)
class Hosting:
    repository: str = ""
    address: str = ""
    authors: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, value in (("repository", self.repository), ("address", self.address)):
            if value and not host(value):
                raise InputError(f"--{name} must be a web address that starts with https://.")

    @property
    def install(self) -> str:
        """Without a repository, it is run in a clone."""
        source = shlex.quote(f"git+{self.repository}") if self.repository else "."
        return f"python3 -m venv .venv && . .venv/bin/activate\npip install {source}"
