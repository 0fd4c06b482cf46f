"""Running one job to a record, whatever its method does."""

import time
import traceback
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from harness.admission import uses_of
from harness.cache import cached, digest, seed_from
from harness.data import Split, Splits, as_float
from harness.features import extract
from harness.method import Data, Inputs, Method
from harness.plan import Job, Plan
from harness.provenance import provenance
from harness.records import TARGET_USES, Record, Selection, Summary, Verdict
from harness.source import Loaded
from harness.trial import ContractError, Trial


class Workbench:
    """A plan on a device."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        # A replay must repeat the fit, and TF32's ten bits must not reach a certificate.
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False
        self._with_features = lru_cache(maxsize=1)(self._extract)

    def data(self, job: Job) -> Splits:
        """With the inputs that the job's method gets: raw, or the suite's features."""
        with self.plan.file.blamed():
            loaded = job.source.load(job.seed)
            return loaded.data if "raw_inputs" in job.uses else self._with_features(loaded)

    def _extract(self, loaded: Loaded) -> Splits:
        if not self.plan.steps:
            return loaded.data
        splits = loaded.data.splits
        train, *others = (split.x for split in splits.values())
        train, rest = extract(self.plan.steps, train, torch.cat(others), self.device)
        inputs = zip(splits.items(), [train, *rest.split(list(map(len, others)))], strict=True)
        return loaded.data.with_splits({name: replace(split, x=x) for (name, split), x in inputs})

    def execute(self, job: Job, data: Splits | None = None) -> tuple[Record, pd.DataFrame | None]:
        """`data` replaces the job's own."""
        data, entry, selection = data or self.data(job), job.entry, None
        started = time.perf_counter()
        try:
            trial, selection = self.chosen(job, data)
            measured = self.plan.suite.threat_model.measure(trial, data, entry.audit)
            verdict, summary, table = measured.verdict, measured.summary, measured.table
        except (Exception, SystemExit) as error:  # the other jobs go on
            verdict = Verdict(status="failed", message=explain(error))
            summary, table = Summary(), None
        record = Record(
            key=job.key,
            method=entry.method.kind,
            params=entry.params(),
            written=entry.params(defaults=False),
            seed=job.seed,
            about=entry.method.summary(),
            citation=entry.method.declaration.citation,
            role=job.role,
            claims=entry.method.declaration.claims,
            uses=sorted(job.uses),
            audit=entry.audit.model_dump(),
            verdict=verdict,
            summary=summary,
            selection=selection,
            seconds=time.perf_counter() - started,
            provenance=provenance(self.plan, job, self.device),
        )
        return record, table

    def chosen(self, job: Job, data: Splits) -> tuple[Trial, Selection | None]:
        """The job's method, or the winner of its search."""
        candidates, rule = job.entry.candidates[job.seed], job.entry.select
        peeks = "test_labels" in job.uses
        held = (data.target or data.test) if peeks else data.validation
        # A bound on the examples that chose the winner must hold for every candidate at once.
        alpha = self.plan.suite.alpha / (len(candidates) if held is data.test else 1)
        trial = partial(self._trial, job, data, alpha)
        method, train, selection = candidates[0].method, data.train, None
        if rule:
            folds = rule.folds(data.train, held, job.seed)
            # A candidate that adapts does so to the inputs that it is scored on.
            method, selection = rule.choose(candidates, folds, lambda m, t, x: trial(m, t, x, x))
            # With one fold, the very model that was validated: on more data it could differ widely.
            train = folds[0][0] if len(folds) == 1 else train
        return trial(method, train, data.test.x), selection

    def _trial(
        self,
        job: Job,
        data: Splits,
        alpha: float,
        method: Method,
        split: Split,
        test_x: Tensor,
        target_x: Tensor | None = None,
    ) -> Trial:
        def own(tensor: Tensor) -> Tensor:  # a copy, so that no job can disturb the next
            return tensor.to(self.device, copy=True)

        n_classes, uses = len(data.class_names), uses_of(method)

        def prepare() -> dict[str, Tensor]:
            inputs = Inputs(x=as_float(own(split.x)), n_classes=n_classes, seed=job.seed)
            prepared = dict(method.seeded_prepare(inputs))
            if not all(isinstance(value, Tensor) for value in prepared.values()):
                raise ContractError("prepare() must return a dict of tensors")
            return prepared

        key = digest(split.x, n_classes, method.config(), job.code, job.seed)
        groups = split.group if "group_labels" in uses else None
        target = data.target if uses & TARGET_USES else None
        labelled = target if "target_labels" in uses else None
        if target and (labelled or target_x is None):
            target_x = target.x
        train = Data(
            target_x=as_float(own(target_x)) if target and target_x is not None else None,
            target_y=own(labelled.y) if labelled else None,
            prepared={k: v.to(self.device) for k, v in cached("prepared", key, prepare).items()},
            x=as_float(own(split.x)),
            y=own(split.y),
            group=None if groups is None else own(groups),
            population=data.population and data.population.to(self.device),
            generator=deepcopy(data.generator) if "generator" in uses else None,
            n_classes=n_classes,
            seed=job.seed,
            noise_seed=seed_from("noise", job.seed),
            keeps=True,
            alpha=alpha,
        )
        return Trial(method, train, as_float(own(test_x)), job.role == "certifies")


def explain(error: BaseException) -> str:
    """The error and the way to it, without the folders of this machine: records are published."""
    if isinstance(error, ContractError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    trail = ", from ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))
    return f"{type(error).__name__}: {error} (at {trail})"
