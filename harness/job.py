"""Running one job to a record, whatever its method does."""

import platform
import time
import traceback
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from harness.cache import cached, digest, seed_from
from harness.data import as_float
from harness.features import extract
from harness.method import Data, Inputs
from harness.plan import Job, Plan
from harness.records import Record, Summary, Verdict
from harness.trial import ContractError, Trial


class Workbench:
    """A plan on a device."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        # A replay must repeat the fit, and TF32's ten bits must not reach a certificate.
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False

    @cached_property
    def features(self) -> tuple[Tensor, Tensor]:
        data = self.plan.data
        with self.plan.file.blamed():
            return extract(self.plan.steps, data.train.x, data.test.x, self.device)

    def inputs(self, job: Job) -> tuple[Tensor, Tensor]:
        data = self.plan.data
        return (data.train.x, data.test.x) if "raw_inputs" in job.uses else self.features

    def execute(self, job: Job) -> tuple[Record, pd.DataFrame | None]:
        threat = self.plan.suite.threat_model
        inputs = self.inputs(job)
        started = time.perf_counter()
        try:
            measured = threat.measure(self._trial(job, *inputs), self.plan.data.test, job.audit)
            verdict, table = measured.verdict, measured.table
            summary = threat.summarise(table)
        except (Exception, SystemExit) as error:  # the other jobs go on
            verdict = Verdict(status="failed", message=_explain(error))
            summary, table = Summary(), None
        record = Record(
            key=job.key,
            method=job.method.kind,
            params=job.method.params(),
            written=job.method.params(defaults=False),
            seed=job.seed,
            about=job.method.summary(),
            citation=job.method.declaration.citation,
            role=job.role,
            uses=sorted(job.uses),
            verdict=verdict,
            summary=summary,
            seconds=time.perf_counter() - started,
            provenance=self._provenance(job),
        )
        return record, table

    def _trial(self, job: Job, train_x: Tensor, test_x: Tensor) -> Trial:
        def own(tensor: Tensor) -> Tensor:  # a copy, so that no job can disturb the next
            return tensor.to(self.device, copy=True)

        split, n_classes = self.plan.data.train, len(self.plan.data.class_names)

        def prepare() -> dict[str, Tensor]:
            inputs = Inputs(x=as_float(own(train_x)), n_classes=n_classes, seed=job.seed)
            prepared = dict(job.method.seeded_prepare(inputs))
            if not all(isinstance(value, Tensor) for value in prepared.values()):
                raise ContractError("prepare() must return a dict of tensors")
            return prepared

        key = digest(train_x, n_classes, job.method.config(), job.source, job.seed)
        groups = split.group if "group_labels" in job.uses else None
        train = Data(
            prepared={k: v.to(self.device) for k, v in cached("prepared", key, prepare).items()},
            x=as_float(own(train_x)),
            y=own(split.y),
            group=None if groups is None else own(groups),
            n_classes=n_classes,
            seed=job.seed,
            noise_seed=seed_from("noise", job.seed),
            keeps=True,
            alpha=self.plan.suite.alpha,
        )
        return Trial(job.method, train, as_float(own(test_x)), job.role == "certifies")

    def _provenance(self, job: Job) -> dict[str, str]:
        cuda = self.device.type == "cuda"
        return {
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "harness": version("threat-harness"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
            "device": torch.cuda.get_device_name(self.device) if cuda else platform.machine(),
            "data": self.plan.data_digest,
            "source": job.source,
        }


def _explain(error: BaseException) -> str:
    """The error and the way to it, without the folders of this machine: records are published."""
    if isinstance(error, ContractError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    trail = ", from ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))
    return f"{type(error).__name__}: {error} (at {trail})"
