"""A method on a tiny suite of a threat model's own."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from harness.data import Splits
from harness.errors import InputError
from harness.method import Method
from harness.plan import Job, make_plan
from harness.running.bench import Workbench
from harness.suite_file import SuiteFile
from harness.threat import ThreatModel
from harness.trial import Trial


@dataclass(frozen=True)
class Rehearsal:
    bench: Workbench
    job: Job
    data: Splits

    @classmethod
    def of(
        cls, method: type[Method], threats: list[type[ThreatModel]], device: str = "cpu"
    ) -> "Rehearsal":
        """The first of these threat models' that the method can run on."""
        causes = []
        for terms in (terms for threat in threats for terms in threat.rehearsals()):
            content = {
                "name": "check",
                **terms,
                "methods": [{"kind": method.kind, **method.example}],
            }
            with TemporaryDirectory() as folder:
                (path := Path(folder) / "check.yaml").write_text(json.dumps(content))
                try:
                    plan = make_plan(SuiteFile.read(path))
                except InputError as error:
                    causes.append(str(error).removeprefix(f"{path}:1: "))
                    continue
            bench = Workbench(plan, torch.device(device))
            return cls(bench, plan.jobs[0], bench.data(plan.jobs[0]))
        raise InputError(causes[0] if causes else "the threat model has no rehearsals().")

    @property
    def threat(self) -> ThreatModel:
        return self.bench.plan.suite.threat_model

    def trial(self) -> Trial:
        return self.bench.work(self.job, self.data).chosen[0]


def contests(method: type[Method]) -> list[list[type[ThreatModel]]]:
    """Each threat model that it declares. If it declares none, the first that takes it."""
    declared = [*method.declaration.certifies, *method.declaration.defends]
    return [[threat] for threat in declared] or [list(ThreatModel.kinds.values())]
