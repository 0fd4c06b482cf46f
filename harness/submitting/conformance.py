"""`harness check`: what every method must get right, and how to fix what it does not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from harness.contracts.method import ABSTAIN, Method, Model, Procedure
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import ContractError
from harness.errors import InputError, suggest
from harness.running.tasks import explain
from harness.submitting.check_suite import CheckSuite, threats_to_check
from harness.utils import plugins
from harness.utils.hardware import environment

ONE_BY_ONE = 8  # examples


@dataclass(frozen=True)
class CheckResult:
    method: str
    check: str
    fault: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.method}, {self.check}: {self.fault} To fix it: {self.remedy}"


def check_plugin(plugin: str | Path) -> list[str]:
    """Checks a plugin's methods. Returns each failure with its fix, or an empty list."""
    return [str(outcome) for outcome in outcomes(plugin) if outcome.fault]


def method_failures(
    method: type[Method], settings: dict[str, Any], threat: type[ThreatModel]
) -> list[str]:
    """Checks one method under one threat model, as near to these settings as can be run."""
    with _without_cache():
        return [str(each) for each in _run_checks(method, [threat], settings) if each.fault]


def outcomes(plugin: str | Path) -> Iterator[CheckResult]:
    for method in _methods(plugin):
        yield _attempt(method, "declarations", declarations, method)
        for threats in threats_to_check(method):
            with _without_cache():
                yield from _run_checks(method, threats, {})


def _methods(plugin: str | Path) -> list[type[Method]]:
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
    found = [m for m in Method.kinds.values() if m.__module__.partition(".")[0] == name]
    if not found:
        raise InputError(f"{path} registers no method. Put @register(NAME) on a Method.")
    return found


@contextmanager
def _without_cache() -> Iterator[None]:
    """Uses an empty cache, as cached work would make any second run agree with the first."""
    with TemporaryDirectory() as folder, environment(HARNESS_CACHE_DIR=folder):
        yield


def _run_checks(
    method: type[Method], threats: list[type[ThreatModel]], settings: dict[str, Any]
) -> Iterator[CheckResult]:
    try:
        check_suite = CheckSuite.of(method, threats, settings=settings)
    except InputError as error:
        remedy = "give the class small settings that suit tiny data, as in example = {'k': 3}."
        yield CheckResult(method.kind, f"{threats[0].kind}: set-up", str(error), remedy)
        return
    checks = [determinism, soundness, audit]
    for check in checks if issubclass(method, Procedure) else [shapes, batching, *checks]:
        name = f"{check_suite.threat.kind}: {check.__name__}"
        outcome = _attempt(method, name, check, check_suite)
        yield outcome
        if outcome.fault and check is shapes:  # the others would only repeat it
            return


def _attempt(
    method: type[Method], name: str, check: Callable[..., None], given: object
) -> CheckResult:
    """Runs one check, which raises if it fails. The check's docstring is shown as the fix."""
    try:
        check(given)
    except (Exception, SystemExit) as error:  # a plugin's code
        remedy = " ".join((check.__doc__ or "").split())
        return CheckResult(method.kind, name, explain(error).rstrip(".") + ".", remedy)
    return CheckResult(method.kind, name)


def declarations(method: type[Method]) -> None:
    """Give the class a docstring, which the board shows, and list a threat model only once."""
    if not method.summary():
        raise ContractError("it has no docstring")
    if both := set(method.declaration.certifies) & set(method.declaration.defends):
        raise ContractError(f"it both certifies and defends {both.pop().kind}")


def shapes(check_suite: CheckSuite) -> None:
    """Return a tensor with one entry per input row, as docs/plugins.md gives for each hook."""
    trial = check_suite.trial()
    model = trial.fit()
    for x in (trial.test[:1], trial.test[:ONE_BY_ONE]):
        trial.predict(model, x)
        trial.scores(model, x)
        if trial.certifies and type(model).certify is not Model.certify:
            trial.certify(model, x, check_suite.threat)
    if declared := trial.affine(model):
        expected = (trial.test.flatten(1).double() @ declared[0].T + declared[1]).argmax(1)
        if not expected.equal(trial.predict(model, trial.test)):
            raise ContractError("predict() is not the first largest of affine()'s W x + b")


def batching(check_suite: CheckSuite) -> None:
    """Answer for each row alone: use no statistic of the batch, put networks in evaluation mode,
    and take an example's Monte Carlo draws from train.noise(example).
    """
    trial = check_suite.trial()
    x = trial.test[:ONE_BY_ONE]

    def answers(parts: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        model = trial.fit()
        predictions = torch.cat([trial.predict(model, part) for part in parts])
        if not trial.certifies or type(model).certify is Model.certify:
            return predictions, torch.zeros(len(x))
        claims = [trial.certify(model, part, check_suite.threat) for part in parts]
        radii = torch.cat([c.radius.where(c.prediction != ABSTAIN, -1) for c in claims])
        return predictions, radii

    together, alone = answers([x]), answers(list(x.split(1)))
    if not together[0].equal(alone[0]):
        raise ContractError("predict() gives one example another answer alone than within a batch")
    if not torch.allclose(together[1], alone[1], rtol=1e-3, atol=1e-6):
        raise ContractError("certify() gives another radius for one example than within a batch")


def determinism(check_suite: CheckSuite) -> None:
    """Draw from the global generators, which are seeded, or from train.seed. Keep no state
    between fits, and read no clock.
    """

    def run() -> tuple[object, str]:
        with _without_cache():
            record, table = check_suite.runner.execute(check_suite.job)
        return record.summary, "" if table is None else table.to_csv()

    if run() != run():
        raise ContractError("two runs with the same seed gave different results")


def soundness(check_suite: CheckSuite) -> None:
    """The certificate claims too much. Derive it again, and mind ties, rounding and the exact
    edge of the radius.
    """
    trial = check_suite.trial()
    if trial.certifies and (counterexample := check_suite.threat.brute_force(trial)):
        raise ContractError(counterexample)


def audit(check_suite: CheckSuite) -> None:
    """This is what a run would report. The message names the witness or the error."""
    verdict = check_suite.runner.execute(check_suite.job)[0].verdict
    if verdict.status in ("failed", "refuted"):
        raise ContractError(f"{verdict.status}: {verdict.message}")
