"""`harness check`: what every method must get right, and how to fix what it does not."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from harness.audit.leaks import undeclared_weights
from harness.audit.per_example.threat import RadiusThreat
from harness.contracts.attack import Attack
from harness.contracts.kinds import Kind
from harness.contracts.method import ABSTAIN, Method, Model, Procedure
from harness.contracts.threat import ThreatModel, blob_suites
from harness.contracts.trial import ContractError
from harness.errors import InputError, suggest
from harness.running.tasks import explain
from harness.submitting.attack_path import AttackPath, check_small_witnesses
from harness.submitting.calibration import calibrate, check_exact
from harness.submitting.check_suite import (
    CheckSuite,
    Keys,
    runnable,
    small_settings,
    threats_to_check,
)
from harness.utils import plugins
from harness.utils.hardware import environment

ONE_BY_ONE = 8  # examples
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


class Problems:
    """A method on the check suites of one threat model."""

    def __init__(
        self, method: type[Method], offered: list[Keys], settings: Keys, thorough: bool
    ) -> None:
        self.method, self.offered, self.settings = method, offered, settings
        found = runnable(method, offered, settings)
        # If it runs on none, the checks show its error on the first that accepts it.
        first = next(found, None) or CheckSuite.first(
            method, offered, small_settings(method, settings)
        )
        self.threat, self.certifies = first.threat, first.certifies
        self.must_be_audited = thorough or self.certifies
        self.suites = [first, *found] if self.certifies or self.threat.takes else [first]

    def each(self, check: Callable[[CheckSuite], object]) -> None:
        for suite in self.suites:
            with _naming(suite):
                check(suite)

    def easier(self) -> Iterator[CheckSuite]:
        """Larger and better separated problems, for a method that has certified nothing so far."""
        if not isinstance(self.threat, RadiusThreat):
            return
        given = self.offered[0]["threat_model"]
        offered = [
            keys
            for n in (150, 1500)
            for keys in blob_suites(given, kind="clusters", labels=[[n, 0], [0, n]], shape=[32])
        ]
        yield from runnable(self.method, offered, self.settings, patient=True)
        if self.method.example:
            yield from runnable(self.method, offered, self.settings | self.method.example)

    @cached_property
    def paths(self) -> list[tuple[CheckSuite, AttackPath]]:
        """Paths to another class, on the two largest problems that have one, and on the widest."""
        if not (self.certifies and isinstance(self.threat, RadiusThreat)):
            return []

        def found(suites: Iterable[CheckSuite]) -> Iterator[tuple[CheckSuite, AttackPath]]:
            for suite in suites:
                assert isinstance(suite.threat, RadiusThreat)
                if path := AttackPath.find(suite.trial(), suite.threat, suite.limits):
                    yield suite, path

        largest = sorted(self.suites, key=lambda suite: -len(suite.data.train))
        paths = list(islice(found(largest), 2))
        # With many inputs the classes lie far apart, so a vote can be unanimous.
        widest = max(largest, key=lambda suite: suite.data.train.x.numel())
        if len(paths) == 2 and all(suite is not widest for suite, _ in paths):
            paths += found([widest])
        return paths or list(islice(found(self.easier()), 1))


Check = Callable[[Problems], str | None]


def check_plugin(plugin: str | Path) -> list[str]:
    """Checks a plugin's methods. Returns each failure with its fix, or an empty list."""
    return [str(outcome) for outcome in outcomes(plugin) if outcome.fault]


def method_failures(
    method: type[Method], settings: dict[str, Any], threat: type[ThreatModel]
) -> list[str]:
    """Checks one method under one threat model, as near to these settings as can be run."""
    # A certificate that this threat model accepts is also checked under its own.
    declared = [t for t in threat.accepts_certificates_of if t in method.declaration.certifies]
    results = (_run_checks(method, each.check_suites(), settings) for each in (threat, *declared))
    return [str(outcome) for outcome in chain.from_iterable(results) if outcome.fault]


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


@contextmanager
def _without_cache() -> Iterator[None]:
    """Uses an empty cache, as cached work would make any second run agree with the first."""
    with TemporaryDirectory() as folder, environment(HARNESS_CACHE_DIR=folder):
        yield


@contextmanager
def _naming(suite: CheckSuite) -> Iterator[None]:
    """Adds the problem and the settings to a failure."""
    try:
        yield
    except ContractError as error:
        raise ContractError(f"{str(error).rstrip('.')}. This was on {suite}") from None


def _with_a_baseline(kind: type[Kind], offered: list[Keys]) -> Iterator[CheckResult]:
    """Checks a threat model or an attack, against the first built-in method that runs with it."""
    built_in = [m for m in Method.kinds.values() if m.__module__.startswith("harness.methods")]
    for method in sorted(built_in, key=lambda method: method.kind not in BASELINES):
        with _without_cache():
            if next(runnable(method, offered, {}), None):
                break
    else:
        remedy = "give a threat model check_suites(), and an attack `against` and defaults."
        yield CheckResult(kind.kind, "set-up", "No built-in method runs with it.", remedy)
        return
    for outcome in _run_checks(method, offered, {}, only=(determinism, audit)):
        yield replace(outcome, method=f"{kind.kind} against {method.kind}")


def _run_checks(
    method: type[Method], offered: list[Keys], settings: Keys, only: tuple[Check, ...] = ()
) -> Iterator[CheckResult]:
    with _without_cache():
        try:
            problems = Problems(method, offered, settings, thorough=bool(only))
        except InputError as error:
            remedy = "give the class small settings that suit tiny data, as in example = {'k': 3}."
            yield CheckResult(method.kind, "set-up", str(error), remedy)
            return
        checks: list[Check] = [] if issubclass(method, Procedure) else [shapes, batching]
        checks += [determinism, soundness]
        checks += [calibration] if isinstance(problems.threat, RadiusThreat) else []
        for check in only or [*checks, audit]:
            outcome = _attempt(method, f"{problems.threat.kind}: {check.__name__}", check, problems)
            yield outcome
            if outcome.fault and check is shapes:  # the others would only repeat it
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


def declarations(method: type[Method]) -> None:
    """Give the class a docstring, which the board shows, and list a threat model only once."""
    if not method.summary():
        raise ContractError("it has no docstring")
    if both := set(method.declaration.certifies) & set(method.declaration.defends):
        raise ContractError(f"it both certifies and defends {both.pop().kind}")


def shapes(problems: Problems) -> None:
    """Return a tensor with one entry per input row, as docs/plugins.md gives for each hook."""
    problems.each(_shapes)


def _shapes(check_suite: CheckSuite) -> None:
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
        x = _near_the_boundary(*declared, trial.test)
        trial.check_affine(declared, x, trial.predict(model, x))


def _near_the_boundary(weight: Tensor, bias: Tensor, examples: Tensor) -> Tensor:
    """Points from among the examples to far beyond them, where a shift may go, each moved most of
    the way to the declared boundary. There, any difference from `predict` shows.
    """
    generator, flat = torch.Generator().manual_seed(0), examples.flatten(1).double()
    x = flat[torch.randint(len(flat), (4000,), generator=generator)]
    scales = torch.logspace(-1, 2, len(x))[:, None] * flat.std()
    x = x + scales * torch.randn(x.shape, generator=generator)
    scores, classes = (x @ weight.T + bias).topk(2)
    normal = weight[classes[:, 0]] - weight[classes[:, 1]]
    steps = (scores.diff() / normal.square().sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    x = x + torch.rand(len(x), 1, generator=generator) ** 0.1 * steps * normal
    return x.view(-1, *examples.shape[1:]).to(examples)


def batching(problems: Problems) -> None:
    """Answer for each row alone: use no statistic of the batch, put networks in evaluation mode,
    and take an example's Monte Carlo draws from train.noise(example).
    """
    problems.each(_batching)


def _batching(check_suite: CheckSuite) -> None:
    trial = check_suite.trial()
    x = trial.test[:ONE_BY_ONE]

    def answers(parts: list[Tensor]) -> tuple[Tensor, Tensor]:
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


def determinism(problems: Problems) -> None:
    """Draw from the global generators, which are seeded, or from train.seed. Keep no state
    between fits, and read no clock.
    """
    check_suite = problems.suites[0]

    def run() -> tuple[object, str]:
        with _without_cache():
            record, table = check_suite.runner.execute(check_suite.job)
        return record.summary, "" if table is None else table.to_csv()

    if run() != run():
        raise ContractError("two runs with the same seed gave different results")


def soundness(problems: Problems) -> str:
    """The certificate claims too much. Derive it again, and mind ties, rounding and the exact
    edge of the radius. Under a deterministic certificate, an abstention is a change too.
    """
    if not problems.certifies:
        return "the method gives no certificate of its own"
    has_brute_force = type(problems.threat).brute_force is not ThreatModel.brute_force
    for suite in problems.suites:
        with _naming(suite):
            if not (trial := suite.trial()).certifies:
                raise ContractError(undeclared_weights(trial.method, suite.threat))
            if counterexample := suite.threat.brute_force(trial):
                raise ContractError(counterexample)
            if isinstance(suite.threat, RadiusThreat) and not has_brute_force:
                check_small_witnesses(trial, suite.threat, suite.limits)
    exact = [(suite, path) for suite, path in problems.paths if not path.target.probabilistic]
    for suite, path in exact:
        with _naming(suite):
            check_exact(path)
    searched = exact or has_brute_force
    return "" if searched else "the threat model has no brute_force(), so this is left to the audit"


def calibration(problems: Problems) -> str:
    """Bound the vote at level train.alpha, on fresh draws from train.noise(example). Use no point
    estimate, do not count the draws that chose the class, split alpha over early stops, and put
    into the radius the very noise that was drawn. If nothing is left to chance, the basis is
    "deterministic".
    """
    sampled = [(suite, path) for suite, path in problems.paths if path.target.probabilistic]
    for suite, path in sampled:
        with _naming(suite):
            calibrate(path)
    if sampled:
        return ""
    trial, threat = problems.suites[0].trial(), problems.threat
    if (
        not trial.certifies
        or trial.certify(trial.fit(), trial.test, threat).basis != "probabilistic"
    ):
        return "the method gives no probabilistic certificate"
    raise ContractError(
        "no attack led from one certified class to another, so its radii cannot be tested. It "
        "must certify two classes on small data: give the class suitable `example` settings"
    )


def audit(problems: Problems) -> str:
    """This is what a run would report. The message names the witness or the error. If nothing
    was tested, give the class `example` settings at which it certifies something on small data.
    """
    untested = [_audit(suite) for suite in problems.suites]
    if not all(untested) or not problems.must_be_audited:
        return untested[0] if all(untested) else ""
    if all(map(_audit, problems.easier())):
        raise ContractError(f"nothing was put to a test, on any problem. {untested[-1]}")
    return ""


def _audit(suite: CheckSuite) -> str:
    """Raises if the run fails or is refuted. Says why, if it put no claim to a test."""
    record, table = suite.runner.execute(suite.job)
    verdict, attacks = record.verdict, suite.runner.plan.suite.attacks
    with _naming(suite):
        if verdict.status in ("failed", "refuted"):
            raise ContractError(f"{verdict.status}: {verdict.message}")
        if any(f"The attack {attack.kind} failed" in verdict.message for attack in attacks):
            raise ContractError(verdict.message)
    if verdict.unaudited or not suite.certifies:
        return verdict.unaudited
    if isinstance(suite.threat, RadiusThreat):
        assert table is not None
        tested = table["probed"] & (table["certified_radius"] > 0)
        return "" if tested.any() else "Every audited radius is 0."
    bounds = [point.certified for point in record.summary.points]
    return "It gave no bound." if bounds and all(bound is None for bound in bounds) else ""
