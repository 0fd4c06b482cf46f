"""How much memory this process may use, and the refusal of work that needs more."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from harness.errors import InputError

LIBRARIES = 2**30  # bytes that Python and torch take before any data is loaded
PEAK = 6  # a job's peak over the size of its inputs: most methods make copies in float64


@cache
def memory_limit() -> int:
    """The least of the machine's memory, the process's limits and its container's, in bytes."""
    names = filter(vars(psutil).__contains__, ("RLIMIT_DATA", "RLIMIT_AS"))
    own = (psutil.Process().rlimit(getattr(psutil, name))[0] for name in names)
    limits = psutil.virtual_memory().total, *own, *cgroup_limits(Path("/"))
    return min(limit for limit in limits if limit > 0)


def cgroup_limits(root: Path) -> Iterator[int]:
    """The limits that Docker, Kubernetes or Slurm set on this process's group and its parents."""
    listing, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in listing.read_text("utf-8").splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((mount / controllers / folder / name).read_text("utf-8"))


def require_memory(size: int, what: str, advice: str) -> None:
    """Raises if `size` bytes are too many. The system might grant them, then kill the run."""
    limit = memory_limit()
    if size > limit - min(LIBRARIES, limit // 2):
        raise InputError(
            f"{what} would take about {size / 2**30:,.1f} GiB of memory, beside Python's own, and "
            f"this process may use {limit / 2**30:,.1f} GiB. {advice}"
        )
