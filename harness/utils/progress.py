"""Progress with time left, and one-line messages, on standard error."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

T = TypeVar("T")
Counts = dict[TaskID, tuple[str, float, float | None]]  # of each bar: its name, done and total

LINE_SECONDS = 20.0  # between lines, where no bar can be drawn

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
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


def showing_progress() -> AbstractContextManager[Any]:
    """Draws bars on a terminal. A log file gets a line now and then."""
    return bars if console.is_terminal else every(LINE_SECONDS, _print_line)


def _print_line() -> None:
    said = []
    for task in bars.tasks:
        left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
        said.append(f"{task.description} {task.completed:,.0f}/{task.total or 0:,.0f}{left}")
    if said:
        console.print(" | ".join(said))


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeats an action in the background."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(seconds):
            action()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def counts() -> Counts:
    return {task.id: (task.description, task.completed, task.total) for task in bars.tasks}


@contextmanager
def mirroring() -> Iterator[Callable[[Counts], None]]:
    """Yields a function that shows another process's `counts()` among the bars of this one."""
    shown: dict[TaskID, TaskID] = {}

    def show(theirs: Counts) -> None:
        for ended in shown.keys() - theirs.keys():
            bars.remove_task(shown.pop(ended))
        for key, (description, done, total) in theirs.items():
            if key not in shown:
                shown[key] = bars.add_task(description, total=total, completed=int(done))
                bars.advance(shown[key], 0)
            bars.update(shown[key], completed=done)

    try:
        yield show
    finally:
        show({})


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
