"""Progress bars with time left, and one-line messages, on standard error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
# Bars show only inside `with bars:`, which the command line enters.
bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    TextColumn("left"),
    console=console,
    transient=True,
    speed_estimate_period=3600,  # one step can take minutes
    disable=not console.is_terminal,
)


@contextmanager
def counter(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Shows a progress bar, and yields a function that advances it."""
    task = bars.add_task(description, total=total)
    bars.advance(task, 0)  # a first sample, so that one step is enough to estimate from
    try:
        yield lambda: bars.advance(task)
    finally:
        bars.remove_task(task)


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, and shows how much of it has been read."""
    task = bars.add_task(f"bytes of {path.name}")
    try:
        with bars.open(path, "rb", task_id=task) as file:
            yield file
    finally:
        bars.remove_task(task)


def track(steps: Sequence[T], description: str) -> Iterator[T]:
    with counter(description, len(steps)) as advance:
        for step in steps:
            yield step
            advance()
