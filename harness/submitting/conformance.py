"""`harness check`: runs the checks on a plugin, and says how to fix what fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from harness.contracts.attack import Attack
from harness.contracts.checks import Keys
from harness.contracts.kinds import Kind
from harness.contracts.method import Method, Procedure
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import ContractError
from harness.errors import InputError, suggest
from harness.running.tasks import explain
from harness.submitting.check_settings import SettingsSearch
from harness.submitting.check_suite import threats_to_check
from harness.submitting.checks import (
    audit,
    batching,
    declarations,
    determinism,
    shapes,
    soundness,
)
from harness.submitting.problems import BoardTerms, Problems, without_cache
from harness.utils import plugins

SET_UP = "set-up"  # in place of a check, if the method could not be run
BASELINES = ("exact_ridge", "logistic_regression")  # tried first, for a plugin without a method


@dataclass(frozen=True)
class CheckResult:
    method: str
    check: str
    fault: str = ""
    remedy: str = ""
    skipped: str = ""  # why it tested nothing

    def __str__(self) -> str:
        return f"{self.method}, {self.check}: {self.fault} To fix it: {self.remedy}"


Check = Callable[[Problems], str | None]


def check_plugin(plugin: str | Path) -> list[str]:
    """Checks a plugin's methods. Returns each failure with its fix, or an empty list."""
    return [str(outcome) for outcome in outcomes(plugin) if outcome.fault]


def method_failures(
    method: type[Method],
    settings: dict[str, Any],
    threat: type[ThreatModel],
    board: BoardTerms | None = None,
) -> list[CheckResult]:
    """Checks one method under one threat model, as near to these settings as can be run."""
    # A certificate that this threat model accepts is also checked under its own.
    declared = [t for t in threat.accepts_certificates_of if t in method.declaration.certifies]
    results = [_run_checks(method, threat.check_suites(), settings, board=board)]
    results += [_run_checks(method, each.check_suites(), settings) for each in declared]
    return [outcome for outcome in chain.from_iterable(results) if outcome.fault]


def outcomes(plugin: str | Path) -> Iterator[CheckResult]:
    kinds = _kinds(plugin)
    methods = [kind for kind in kinds if issubclass(kind, Method)]
    for method in methods:
        yield _attempt(method, "declarations", declarations, method)
        for threats in threats_to_check(method):
            yield from _run_checks(method, [k for t in threats for k in t.check_suites()], {})
    claimed = {name for method in methods for name in method.declaration.claims}
    for kind in kinds:
        if issubclass(kind, ThreatModel) and kind.kind not in claimed:
            yield from _with_a_baseline(kind, kind.check_suites())
        elif issubclass(kind, Attack):
            against: list[Any] = list(kind.against)
            for offered in [threat.check_suites() for threat in against] or [[]]:
                attacks = {"attacks": [{"kind": kind.kind}]}
                yield from _with_a_baseline(kind, [keys | attacks for keys in offered])


def _kinds(plugin: str | Path) -> list[type[Kind]]:
    """The plugin's methods, threat models and attacks."""
    plugins.load_installed()
    path = Path(plugin).expanduser()
    if path.is_dir() and not (path / "__init__.py").exists():  # as `new-method` writes it
        files = [file for file in path.glob("*.py") if not file.name.startswith("test_")]
        if len(files) != 1:
            raise InputError(f"{path} is no package, and holds {len(files)} modules. Name a file.")
        [path] = files
    if not path.exists() and path.suffix != ".py":
        if str(plugin) not in Method.kinds:
            hint = suggest(plugin, Method.kinds)
            raise InputError(f"'{plugin}' is neither a file nor an installed method. {hint}")
        return [Method.kinds[str(plugin)]]
    name = plugins.load_file(path).__name__
    known = (kind for family in (Method, ThreatModel, Attack) for kind in family.kinds.values())
    found = [kind for kind in known if kind.__module__.partition(".")[0] == name]
    if not found:
        raise InputError(
            f"{path} registers no method, threat model or attack. Put @register(NAME) on a Method."
        )
    return found


def _with_a_baseline(kind: type[Kind], offered: list[Keys]) -> Iterator[CheckResult]:
    """Checks a threat model or an attack, against the first built-in method that runs with it."""
    built_in = [m for m in Method.kinds.values() if m.__module__.startswith("harness.methods")]
    for method in sorted(built_in, key=lambda method: method.kind not in BASELINES):
        with without_cache():
            if next(SettingsSearch(method).runnable(offered, {}), None):
                break
    else:
        remedy = "give a threat model check_suites(), and an attack `against` and defaults."
        yield CheckResult(kind.kind, SET_UP, "No built-in method runs with it.", remedy)
        return
    for outcome in _run_checks(method, offered, {}, only=(determinism, audit)):
        yield replace(outcome, method=f"{kind.kind} against {method.kind}")


def _run_checks(
    method: type[Method],
    offered: list[Keys],
    settings: Keys,
    only: tuple[Check, ...] = (),
    board: BoardTerms | None = None,
) -> Iterator[CheckResult]:
    with without_cache():
        try:
            problems = Problems(method, offered, settings, bool(only), board)
        except InputError as error:
            remedy = "give the class small settings that suit tiny data, as in example = {'k': 3}."
            yield CheckResult(method.kind, SET_UP, str(error), remedy)
            return
        checks: list[Check] = [] if issubclass(method, Procedure) else [shapes, batching]
        checks += [determinism, soundness, *problems.checks.more_checks()]
        for check in only or [*checks, audit]:
            outcome = _attempt(method, f"{problems.threat.kind}: {check.__name__}", check, problems)
            yield outcome
            if outcome.fault and check in (shapes, soundness):  # the others would only repeat it
                return


def _attempt(
    method: type[Method], name: str, check: Callable[..., str | None], given: object
) -> CheckResult:
    """Runs one check, which raises if it fails, and returns a reason if it tests nothing.

    The check's docstring is shown as the fix.
    """
    try:
        return CheckResult(method.kind, name, skipped=check(given) or "")
    except (Exception, SystemExit) as error:  # a plugin's code
        remedy = " ".join((check.__doc__ or "").split())
        if not isinstance(error, ContractError):
            remedy = "It raised an error. It must run on any labels, even if a class is missing."
        return CheckResult(method.kind, name, explain(error).rstrip(".") + ".", remedy)
