"""Sets up a method on the small suites that a threat model provides for checks."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from harness.contracts.checks import Checks, Keys
from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import Method, Procedure
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import ContractError, Trial
from harness.data import Splits
from harness.errors import InputError
from harness.running.runner import PlanRunner
from harness.suite.file import SuiteFile
from harness.suite.plan import Job, make_plan

GROWTH = 4  # of a size, in one step from the example's value towards the wanted one
QUICK = 0.03  # processor seconds to fit, predict and certify. A check does so some hundred times.
SLOW = 1.0  # the same, for a method that has certified nothing at quicker settings


@dataclass(frozen=True)
class DryRun:
    seconds: float  # of processor time
    positive: bool | None  # whether it certified something, if its settings decide that


@dataclass(frozen=True)
class CheckSuite:
    runner: PlanRunner
    job: Job
    data: Splits

    @classmethod
    def of(
        cls, method: type[Method], threats: list[type[ThreatModel]], device: str = "cpu"
    ) -> "CheckSuite":
        """Builds the first check suite of these threat models that the method can run on."""
        offered = [keys for threat in threats for keys in threat.check_suites()]
        return cls.first(method, offered, method.example, device)

    @classmethod
    def first(
        cls, method: type[Method], offered: list[Keys], settings: Keys, device: str = "cpu"
    ) -> "CheckSuite":
        """Builds the first of these suites that accepts the method with exactly these settings."""
        causes = []
        for keys in offered:
            content = {"name": "check", **keys, "methods": [{"kind": method.kind, **settings}]}
            with TemporaryDirectory() as folder:
                (path := Path(folder) / "check.yaml").write_text(json.dumps(content, default=str))
                try:
                    plan = make_plan(SuiteFile.read(path))
                except InputError as error:
                    causes.append(str(error).removeprefix(f"{path}:1: "))
                    continue
            runner = PlanRunner(plan, [torch.device(device)])
            return cls(runner, plan.jobs[0], runner.data(plan.jobs[0]))
        raise InputError(causes[0] if causes else "the threat model has no check_suites().")

    @property
    def threat(self) -> ThreatModel:
        return self.runner.plan.suite.threat_model

    @cached_property
    def checks(self) -> Checks[Any]:
        return self.threat.checks(self.threat)

    @property
    def limits(self) -> AuditLimits:
        return self.job.entry.audit

    @property
    def certifies(self) -> bool:
        return self.job.role == "certifies"

    def trial(self) -> Trial:
        return self.runner.job_runner(self.job, self.data).chosen[0]

    @cached_property
    def dry_run(self) -> DryRun | None:
        """Fits, predicts and certifies once. Gives None if that raises an error."""
        if isinstance(self.job.entry.method, Procedure):
            return DryRun(0, None)
        try:
            trial, positive = self.trial(), None
            started = time.process_time()
            model = trial.fit(keeps=False)
            with suppress(ContractError):  # the checks will report it
                trial.predict(model, trial.test)
                if trial.certifies:
                    positive = self.checks.certifies_something(trial, model)
        except (Exception, SystemExit):  # a plugin's code
            return None
        return DryRun(time.process_time() - started, positive)

    def __str__(self) -> str:
        train, written = self.data.train, self.job.entry.params(defaults=False)
        settings = f", with {json.dumps(written)}" if written else ""
        if not (len(train) and self.data.class_names):
            return f"{self.data.title}{settings}"
        return (
            f"{len(train):,} examples of shape {tuple(train.x.shape[1:])} in "
            f"{len(self.data.class_names)} classes{settings}"
        )


def runnable(
    method: type[Method], offered: Iterable[Keys], settings: Keys, patient: bool = False
) -> Iterator[CheckSuite]:
    """The suites that the method runs on. Of those that differ only in shape, just the first.

    If `patient`, its sizes grow until it certifies something, even if that makes it slow.
    """
    done = []
    for keys in offered:
        problem = keys | {"dataset": keys["dataset"] | {"shape": None}}
        if problem not in done and (suite := _nearest(method, keys, settings, patient)):
            done.append(problem)
            yield suite


def _nearest(method: type[Method], keys: Keys, settings: Keys, patient: bool) -> CheckSuite | None:
    """Sets the method up as near to `settings`, or else its defaults, as runs in good time."""

    def built(values: Keys) -> CheckSuite | None:
        with suppress(InputError):
            if (suite := CheckSuite.first(method, [keys], values)).dry_run:
                return suite
        return None

    fields = method.model_fields
    required = {name for name, field in fields.items() if field.is_required()}
    defaults = {n: fields[n].default for n in method.example if n in fields.keys() - required}
    wanted = {n: v for n, v in defaults.items() if isinstance(v, int | float | str)} | settings
    chosen = small_settings(method, wanted)
    if not (suite := built(chosen)):
        # Keep every setting that does run, as a mistake may lie behind any of them.
        preferred, chosen = chosen, {n: chosen[n] for n in required & chosen.keys()}
        chosen |= method.example
        if not (suite := built(chosen)):
            return None
        for name, value in preferred.items():
            if chosen.get(name) != value and (better := built(chosen | {name: value})):
                suite, chosen = better, chosen | {name: value}
    if not (last := suite.dry_run) or last.positive is None:
        return suite
    quick = max(QUICK, 1.5 * last.seconds)
    for name in (name for name, value in method.example.items() if type(value) is int):
        goal = wanted.get(name, GROWTH**2 * method.example[name])
        while type(goal) is int and chosen[name] < goal:
            larger = chosen | {name: min(GROWTH * max(chosen[name], 1), goal)}
            limit = max(quick, SLOW) if patient and not last.positive else quick
            if not (
                (better := built(larger)) and better.dry_run and better.dry_run.seconds <= limit
            ):
                break
            suite, chosen, last = better, larger, better.dry_run
    return suite


def small_settings(method: type[Method], settings: Keys) -> Keys:
    """The settings, with the class's `example` in place of larger sizes, networks and files."""
    small = dict(method.example)
    for name, value in settings.items():
        field, kind = method.model_fields.get(name), isinstance(value, dict) and value.get("kind")
        if field and field.annotation is Method and kind in Method.kinds:  # a wrapped method
            small[name] = small_settings(Method.kinds[kind], value)
        elif type(value) is int and type(small.get(name)) is int:
            small[name] = min(value, small[name])
        elif not isinstance(small.get(name), dict):
            small[name] = value
    return small


def threats_to_check(method: type[Method]) -> list[list[type[ThreatModel]]]:
    """Groups of threat models to try: one per declared threat model, or else one of them all."""
    declared: list[Any] = [*method.declaration.certifies, *method.declaration.defends]
    return [[threat] for threat in declared] or [list(ThreatModel.kinds.values())]
