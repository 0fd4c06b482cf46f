"""Runs `harness check` on a submitted method, under its board's threat model."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from harness.contracts.kinds import Kind, find_parts
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.submitting.conformance import SET_UP, CheckResult, method_failures
from harness.submitting.problems import BoardTerms


def check_faults(
    submitted: Method, threat: ThreatModel, shape: list[int], report: Callable[[str], None]
) -> Iterator[str]:
    """Checks the method and the plugins within it. Reports what it had to leave out."""
    board = BoardTerms(threat.config(), shape)
    for method in find_parts(Method, submitted):
        built_in = type(method).__module__.startswith("harness.")
        if method is not submitted and (built_in or not threat.admits(type(method))):
            continue
        # Weights were made for the board's data, and not for the check's.
        settings, whole = _settings(method, files=False), _settings(method, files=True)
        failures = method_failures(type(method), settings, type(threat), board)
        if settings != whole and _cannot_run(failures):
            failures = method_failures(type(method), whole, type(threat), board)
        elif settings != whole:
            report(f"note: {method.kind} was checked without its files.")
        if not _cannot_run(failures):
            yield from map(str, failures)
        elif built_in or threat.role_of(method) != "certifies":
            reason = "it is built in" if built_in else "it computes no certificate"
            report(
                f"note: {method.kind} cannot run on the check's data. That is allowed: {reason}."
            )
        else:
            yield f"its certificate cannot be checked. {failures[0]}"


def _cannot_run(failures: list[CheckResult]) -> bool:
    return bool(failures) and all(failure.check == SET_UP for failure in failures)


def _settings(method: Method, files: bool) -> dict[str, Any]:
    """The parameters that were set, as a suite would write them, with or without any paths."""

    def fields(part: Kind) -> dict[str, Any]:
        given = ((name, value) for name, value in part if name in part.model_fields_set)
        return {name: plain(value) for name, value in given if files or not _is_path(value)}

    def plain(value: object) -> Any:
        if isinstance(value, Kind):
            return {"kind": value.kind, **fields(value)}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        return to_jsonable_python(value)

    return fields(method)


def _is_path(value: object) -> bool:
    return any(isinstance(item, Path) for item in (value if isinstance(value, list) else [value]))
