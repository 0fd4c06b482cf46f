"""Loads the data for each job of a plan, and builds its record from its outcome."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import pandas as pd
import torch

from harness.audit.summary import summarise
from harness.audit.uses import reads_cells
from harness.contracts.assessment import Assessment
from harness.data import Splits
from harness.data.texts import SHOWN, decode_texts, is_text
from harness.features import with_features
from harness.features.pipeline import Pipeline
from harness.results.records import Record, Summary
from harness.results.store import RecordStore
from harness.running.device import DeviceData
from harness.running.provenance import has_open_data, provenance
from harness.running.tasks import JobRunner, JobSpec, Outcome, RunWhole, check_memory
from harness.suite.plan import Job, Plan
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
        if not (granted and self.plan.suite.threat_model.traits.changes_training_data):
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

    def _earlier(self, job: Job) -> Assessment | None:
        """What is stored of the same job with fewer attacks, if anything."""
        for key in reversed(job.with_fewer_attacks):
            if self.store and (kept := self.store.reusable(key)):
                return Assessment.stated_by(*kept)
        return None

    def job_runner(self, job: Job, data: Splits) -> JobRunner:
        return JobRunner(self.spec(job), data, DeviceData(self.devices[0]))

    def execute(
        self, job: Job, rows: list[int] | None = None
    ) -> tuple[Record, pd.DataFrame | None]:
        """Runs a whole job in this process, without storing it. `rows` picks its test examples."""
        data = _with_test_rows(self.data(job), rows)
        return self.record(job, self.job_runner(job, data).perform(RunWhole()), rows)

    def summarise(self, job: Job, found: Assessment, rows: list[int] | None = None) -> Summary:
        raw = _with_test_rows(job.source.load(job.seed).data, rows)  # which workers do not get
        return summarise(self.plan.suite.threat_model, found, raw)

    def record(
        self, job: Job, outcome: Outcome, rows: list[int] | None = None
    ) -> tuple[Record, pd.DataFrame | None]:
        entry, found, verdict = job.entry, outcome.found, outcome.verdict
        try:
            summary = self.summarise(job, found, rows) if found else Summary()
        except Exception as error:  # a plugin's threat model
            found, summary, verdict = None, Summary(), Outcome.failure(error).verdict
        assert verdict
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
            verdict=verdict,
            summary=summary,
            selection=outcome.selection,
            seconds=outcome.seconds,
            open_data=has_open_data(self.plan, job),
            provenance=provenance(self.plan, job, outcome.machine),
        )
        return record, found.table if found else None


def _with_test_rows(data: Splits, rows: list[int] | None) -> Splits:
    return data if rows is None else replace(data, test=data.test[torch.tensor(rows).long()])
