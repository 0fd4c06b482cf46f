"""The options of a run. The fields after `overrides` never change a result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.suite.file import SuiteFile, find_suite


@dataclass(frozen=True)
class Request:
    suite: str
    out: Path = Path("results")
    limit: int | None = None
    overrides: tuple[str, ...] = ()
    device: str = "auto"
    workers: int | None = None
    threads: int | None = None
    shard_size: int | None = None
    shard: str | None = None  # I/N
    ray: str | None = None
    gpus_per_task: float = 1
    time_limit: float | None = None  # seconds per job
    isolate_plugins: bool = False  # run them in a worker, even if there is only one
    only: int | None = None  # the number of the one row to run

    def __post_init__(self) -> None:
        for name in (
            "limit",
            "only",
            "workers",
            "threads",
            "shard_size",
            "gpus_per_task",
            "time_limit",
        ):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"--{name.replace('_', '-')} must be above 0.")
        if self.gpus_per_task != 1 and not self.ray:
            raise InputError("--gpus-per-task is for a cluster. Give --ray, or use --workers.")

    @property
    def part(self) -> tuple[int, int]:
        """Parses --shard I/N. Part N equals part 0, as job arrays count from 0 or from 1."""
        written = "0/1" if self.shard is None else self.shard
        found = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", written)
        if not found or int(found[1]) > int(found[2]):
            raise InputError(
                f"--shard {self.shard}: write I/N with I at most N, as in 3/8. In a job array, "
                "write N as a number: SLURM_ARRAY_TASK_COUNT is 2 under --array=3,7."
            )
        return int(found[1]), int(found[2])

    def check_only(self, rows: Iterable[int]) -> None:
        if self.only and self.only not in rows:
            raise InputError(f"--only {self.only}: the suite has no such row.")

    def file(self) -> SuiteFile:
        return SuiteFile.read(find_suite(self.suite)).overridden(self.overrides)
