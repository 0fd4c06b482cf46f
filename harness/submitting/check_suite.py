"""Sets up a method on the small suites that a threat model provides for checks."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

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


@dataclass(frozen=True)
class DryRun:
    seconds: float  # of processor time
    positive: bool | None  # whether it certified something, if its settings decide that


@dataclass(frozen=True)
class CheckSuite:
    runner: PlanRunner
    job: Job
    data: Splits
    patience: float | None = None  # processor seconds, after which a dry run stops its networks

    @classmethod
    def of(
        cls, method: type[Method], threats: list[type[ThreatModel]], device: str = "cpu"
    ) -> "CheckSuite":
        """Builds the first check suite of these threat models that the method can run on."""
        offered = [keys for threat in threats for keys in threat.check_suites()]
        return cls.first(method, offered, method.example, device)

    @classmethod
    def first(
        cls,
        method: type[Method],
        offered: list[Keys],
        settings: Keys,
        device: str = "cpu",
        patience: float | None = None,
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
            return cls(runner, plan.jobs[0], runner.data(plan.jobs[0]), patience)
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
            with _stopping_networks(self.patience):
                model = trial.fit(keeps=False)
                with suppress(ContractError):  # the checks will report it
                    trial.predict(model, trial.test)
                    if trial.certifies:
                        positive = self.checks.certifies_something(trial, model)
        except TooSlowError:
            return DryRun(math.inf, None)
        except (Exception, SystemExit):  # a plugin's code
            return None
        return DryRun(time.process_time() - started, positive)

    def __str__(self) -> str:
        train, written = self.data.train, self.job.entry.params(defaults=False)
        settings = f", with {json.dumps(written)}" if written else ""
        if (dataset := self.job.source.entry.dataset).kind == "assorted":
            own = dataset.params(defaults=False)
            return f"the data set {json.dumps({'kind': dataset.kind} | own)}{settings}"
        if not (len(train) and self.data.class_names):
            return f"{self.data.title}{settings}"
        return (
            f"{len(train):,} examples of shape {tuple(train.x.shape[1:])} in "
            f"{len(self.data.class_names)} classes{settings}"
        )


class TooSlowError(BaseException):
    """Passes through a method's own handling of errors."""


@contextmanager
def _stopping_networks(seconds: float | None) -> Iterator[None]:
    deadline = time.process_time() + (seconds or math.inf)

    def check(*_: object) -> None:
        if time.process_time() > deadline:
            raise TooSlowError

    with register_module_forward_pre_hook(check) if seconds else nullcontext():
        yield


def threats_to_check(method: type[Method]) -> list[list[type[ThreatModel]]]:
    """Groups of threat models to try: one per declared threat model, or else one of them all."""
    declared: list[Any] = [*method.declaration.certifies, *method.declaration.defends]
    return [[threat] for threat in declared] or [list(ThreatModel.kinds.values())]
