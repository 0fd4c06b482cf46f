"""Sets up a method on one of the tiny suites that a threat model provides for checks."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import Trial
from harness.data import Splits
from harness.errors import InputError
from harness.running.runner import PlanRunner
from harness.suite.file import SuiteFile
from harness.suite.plan import Job, make_plan


@dataclass(frozen=True)
class CheckSuite:
    runner: PlanRunner
    job: Job
    data: Splits

    @classmethod
    def of(
        cls,
        method: type[Method],
        threats: list[type[ThreatModel]],
        device: str = "cpu",
        settings: dict[str, Any] | None = None,
    ) -> "CheckSuite":
        """Builds the first check suite of these threat models that the method can run on."""
        causes = []
        for keys in (keys for threat in threats for keys in threat.check_suites()):
            content = {
                "name": "check",
                **keys,
                "methods": [{"kind": method.kind, **(settings or {}), **method.example}],
            }
            with TemporaryDirectory() as folder:
                (path := Path(folder) / "check.yaml").write_text(json.dumps(content))
                try:
                    plan = make_plan(SuiteFile.read(path))
                except InputError as error:
                    causes.append(str(error).removeprefix(f"{path}:1: "))
                    continue
            runner = PlanRunner(plan, torch.device(device))
            return cls(runner, plan.jobs[0], runner.data(plan.jobs[0]))
        raise InputError(causes[0] if causes else "the threat model has no check_suites().")

    @property
    def threat(self) -> ThreatModel:
        return self.runner.plan.suite.threat_model

    def trial(self) -> Trial:
        return self.runner.job_runner(self.job, self.data).chosen[0]


def threats_to_check(method: type[Method]) -> list[list[type[ThreatModel]]]:
    """Groups of threat models to try: one per declared threat model, or else one of them all."""
    declared: list[Any] = [*method.declaration.certifies, *method.declaration.defends]
    return [[threat] for threat in declared] or [list(ThreatModel.kinds.values())]
