"""Loads the data for each job of a plan, and builds its record from its outcome."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import pandas as pd
import torch

from harness.audit.per_example.auditor import stored_rows
from harness.audit.per_example.examples import notable_examples
from harness.audit.per_example.threat import RadiusThreat
from harness.data import Splits
from harness.data.texts import SHOWN, decode_texts, is_text
from harness.features import with_features
from harness.features.pipeline import Pipeline
from harness.results.records import Record, Summary, Verdict
from harness.results.store import RecordStore
from harness.running.device import DeviceData
from harness.running.provenance import has_open_data, provenance
from harness.running.tasks import JobRunner, JobSpec, Outcome, RunWhole, check_memory
from harness.suite.plan import Job, Plan
from harness.suite.readers import reads_cells
from harness.suite.selection import ridge_answers
from harness.suite.source import Loaded
from harness.utils.cache import digest


class PlanRunner:
    """Features are extracted on all `devices`. Jobs that run here take the first."""

    def __init__(
        self, plan: Plan, devices: Sequence[torch.device], store: RecordStore | None = None
    ) -> None:
        self.plan, self.devices, self.store = plan, devices, store
        self._with_features = lru_cache(maxsize=1)(self._extract)
        self._digest = DeviceData(devices[0]).digest

    def data(self, job: Job) -> Splits:
        """The data that the job's method gets: raw inputs, or the suite's features."""
        with self.plan.file.blamed():
            loaded = job.source.load(job.seed)
            if reads_cells(job.entry.method):
                return loaded.for_fitted
            return loaded.data if "raw_inputs" in job.uses else self._with_features(loaded)

    def _extract(self, loaded: Loaded) -> Splits:
        if not self.plan.steps:
            return loaded.data
        data = with_features(loaded.data, self.plan.steps, self.devices)
        raw = loaded.data.train.x
        return replace(data, train_texts=decode_texts(raw[:, :SHOWN])) if is_text(raw) else data

    def trusted_accuracy(self, keys: Sequence[str]) -> float | None:
        """What the trusted labels achieve alone, if one of these jobs is granted them."""
        granted = [j for j in self.plan.jobs if "trusted_labels" in j.uses and j.key in keys]
        if not (granted and self.plan.suite.threat_model.changes_training_data):
            return None
        data = self.data(granted[0])
        assert data.validation
        return float((ridge_answers(data.validation, data.test.x) == data.test.y).double().mean())

    def check_memory(self, job: Job) -> None:
        size = self.data(job).train.x.nbytes if self.plan.steps else job.train_bytes
        check_memory(job.entry.method, size)

    def spec(self, job: Job) -> JobSpec:
        suite, entry = self.plan.suite, job.entry
        candidates, steps = entry.candidates[job.seed], suite.features[suite.n_extracted :]
        if steps and "raw_inputs" not in job.uses:
            candidates = [
                replace(each, method=Pipeline(steps=steps, method=each.method))
                for each in candidates
            ]
        return JobSpec(
            threat=suite.threat_model,
            alpha=suite.alpha,
            candidates=candidates,
            rule=entry.select,
            audit=entry.audit,
            seed=job.seed,
            code=job.code,
            features=digest(*(self._digest(split.x) for split in self.data(job).splits.values())),
            certifies=job.role == "certifies",
            skips_features=(bool(suite.features) and "raw_inputs" in job.uses)
            or (reads_cells(entry.method) and not all(s.keeps_inputs for s in suite.features)),
            chooses_on_test="test_labels" in job.uses,
            gives_validation="validation_data" in job.uses,
            home=str(self.plan.file.folders[0].absolute()),
            attacks=tuple(suite.attacks),
            earlier=self._earlier(job),
        )

    def _earlier(self, job: Job) -> pd.DataFrame | None:
        """The stored certificates and findings of the same job with fewer attacks, if any."""
        for key in reversed(job.with_fewer_attacks):
            if self.store and (kept := self.store.reusable(key)) and "finding" in kept[1]:
                return stored_rows(kept[1], kept[0].verdict.basis)
        return None

    def job_runner(self, job: Job, data: Splits | None = None) -> JobRunner:
        """A runner for this job, on `data` if that is given."""
        return JobRunner(self.spec(job), data or self.data(job), DeviceData(self.devices[0]))

    def execute(self, job: Job, data: Splits | None = None) -> tuple[Record, pd.DataFrame | None]:
        """Runs a whole job in this process, without storing its record."""
        return self.record(job, self.job_runner(job, data).perform(RunWhole()))

    def record(self, job: Job, outcome: Outcome) -> tuple[Record, pd.DataFrame | None]:
        entry, measured = job.entry, outcome.measurement
        if measured and isinstance(threat := self.plan.suite.threat_model, RadiusThreat):
            raw = job.source.load(job.seed).data  # which the workers do not get
            table = measured.table.reset_index(drop=True)
            if table["index"].tolist() == raw.test.index.tolist():  # and not a verifier's sample
                measured.summary.examples = notable_examples(
                    table, raw, threat.training_rows, threat.budget_label
                )
        failed = Verdict(status="failed", message=outcome.failure)
        record = Record(
            key=job.key,
            method=entry.method.kind,
            params=entry.params(),
            written=entry.params(defaults=False),
            seed=job.seed,
            about=entry.method.summary(),
            citation=entry.method.declaration.citation,
            paper=entry.method.declaration.paper,
            source=entry.method.declaration.source,
            role=job.role,
            claims=entry.method.declaration.claims,
            uses=sorted(job.uses),
            audit=entry.audit.model_dump(),
            verdict=measured.verdict if measured else failed,
            summary=measured.summary if measured else Summary(),
            selection=outcome.selection,
            seconds=outcome.seconds,
            open_data=has_open_data(self.plan, job),
            provenance=provenance(self.plan, job, outcome.machine),
        )
        return record, measured.table if measured else None
