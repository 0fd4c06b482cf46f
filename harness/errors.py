"""The error for bad input, and helpers to word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class InputError(ValueError):
    """An error that the user can fix. It is shown as one message, with exit status 2.

    `at` is the path of keys in the suite that caused it, from which the line is found.
    """

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at = at


class WriteError(InputError):
    """A file cannot be written. This ends the run, and no job is marked as failed."""


class NotApplicableError(InputError):
    """A threat model does not suit the data or the methods. A suite's others may still run."""


class RequirementError(AssertionError):
    """A report was written, and something that was required of its figures does not hold."""


@contextmanager
def not_applicable() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise NotApplicableError(str(error), *error.at) from error


def suggest(word: object, choices: Iterable[str]) -> str:
    """Suggests the choice nearest to a misspelt word, or else lists them all."""
    names = sorted(choices)
    if close := get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}."


def require_file(path: Path, suffix: str, *at: str | int) -> None:
    if not path.is_file():
        nearby = [file.name for file in path.parent.glob(f"*{suffix}")]
        hint = suggest(path.name, nearby) if nearby else "Paths start at the suite's folder."
        raise InputError(f"there is no file {path}. {hint}", *at)


def first_line(error: BaseException) -> str:
    """The first line of an error, to quote in another message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def located(*at: str | int) -> Iterator[None]:
    """Prefixes this path of suite keys to any InputError raised inside."""
    try:
        yield
    except InputError as error:
        error.at = (*at, *error.at)
        raise
