"""Progress bars with time left, and one-line messages, on standard error."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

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


def track(steps: Sequence[T], description: str) -> Iterator[T]:
    task = bars.add_task(description, total=len(steps))
    bars.advance(task, 0)  # a first sample, so that one step is enough to estimate from
    try:
        for step in steps:
            yield step
            bars.advance(task)
    finally:
        bars.remove_task(task)
