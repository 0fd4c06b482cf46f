"""The tasks of a job, performed on one device. Whatever a method does, a task has an outcome."""

import time
import traceback
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from harness import hardware
from harness.admission import uses_of
from harness.cache import Stored, cached, digest, recording, seed_from
from harness.data import Split, Splits, as_float
from harness.errors import WriteError
from harness.method import Data, Inputs, Method
from harness.plan import Job, Plan
from harness.provenance import machine
from harness.records import TARGET_USES, Selection
from harness.selection import Candidate, Rule
from harness.threat import AuditLimits, Examiner, Measurement, ShardedThreat, ThreatModel
from harness.trial import ContractError, Trial


@dataclass(frozen=True)
class Order:
    """All that a worker needs of a job, but for its data."""

    threat: ThreatModel
    alpha: float
    candidates: list[Candidate]
    rule: Rule | None
    audit: AuditLimits
    seed: int
    code: str
    certifies: bool
    peeks: bool  # its rule chooses on test labels

    @classmethod
    def of(cls, plan: Plan, job: Job) -> Self:
        suite, entry = plan.suite, job.entry
        return cls(
            threat=suite.threat_model,
            alpha=suite.alpha,
            candidates=entry.candidates[job.seed],
            rule=entry.select,
            audit=entry.audit,
            seed=job.seed,
            code=job.code,
            certifies=job.role == "certifies",
            peeks="test_labels" in job.uses,
        )


@dataclass(frozen=True)
class Measure:
    """A whole job."""


@dataclass(frozen=True)
class Fit:
    """Before any shard, so that all of them are of one trained model."""


@dataclass(frozen=True)
class Examine:
    positions: range


@dataclass(frozen=True, eq=False)
class Conclude:
    examined: pd.DataFrame


Task = Measure | Fit | Examine | Conclude


@dataclass(frozen=True, eq=False)
class Outcome:
    failure: str = ""
    measurement: Measurement | None = None
    selection: Selection | None = None
    examined: pd.DataFrame | None = None
    stored: Stored = field(default_factory=dict)  # what the fit took from the cache, or left there
    seconds: float = 0
    machine: dict[str, str] = field(default_factory=dict)


class Work:
    """One job. Its model is fitted by the first task that needs it, and kept for the next."""

    def __init__(self, order: Order, data: Splits, device: torch.device) -> None:
        self.order, self.data, self.device = order, data, device

    def perform(self, task: Task) -> Outcome:
        started = time.perf_counter()
        hardware.full_precision()
        try:
            outcome = self._perform(task)
        except WriteError:  # no fault of the job's, and the next would meet it too
            raise
        except (Exception, SystemExit) as error:
            outcome = Outcome(explain(error))
        return replace(outcome, seconds=time.perf_counter() - started, machine=machine(self.device))

    def _perform(self, task: Task) -> Outcome:
        order = self.order
        if isinstance(task, Measure):
            trial, selection = self.chosen
            sharded = isinstance(order.threat, ShardedThreat)
            with hardware.threads(None) if sharded else hardware.fitting():  # critics train too
                measurement = order.threat.measure(trial, self.data, order.audit)
            return Outcome(measurement=measurement, selection=selection)
        examiner, stored = self._fitted
        if isinstance(task, Conclude):
            return Outcome(measurement=examiner.conclude(task.examined), selection=self.chosen[1])
        examined = examiner.examine(task.positions) if isinstance(task, Examine) else None
        return Outcome(examined=examined, stored=stored)

    @cached_property
    def _fitted(self) -> tuple[Examiner, Stored]:
        threat = self.order.threat
        assert isinstance(threat, ShardedThreat)
        with recording() as stored:
            examiner = threat.examiner(self.chosen[0], self.data, self.order.audit)
        return examiner, stored

    @cached_property
    def chosen(self) -> tuple[Trial, Selection | None]:
        """The job's method, or the winner of its search."""
        order, data = self.order, self.data
        held = (data.target or data.test) if order.peeks else data.validation
        # A bound on the examples that chose the winner must hold for every candidate at once.
        alpha = order.alpha / (len(order.candidates) if held is data.test else 1)
        method, train, selection = order.candidates[0].method, data.train, None
        if order.rule:
            folds = order.rule.folds(data.train, held, order.seed)
            # A candidate that adapts does so to the inputs that it is scored on.
            method, selection = order.rule.choose(
                order.candidates, folds, lambda m, t, x: self._trial(alpha, m, t, x, x)
            )
            # With one fold, the very model that was validated: on more data it could differ widely.
            train = folds[0][0] if len(folds) == 1 else train
        return self._trial(alpha, method, train, data.test.x), selection

    def _trial(
        self,
        alpha: float,
        method: Method,
        split: Split,
        test_x: Tensor,
        target_x: Tensor | None = None,
    ) -> Trial:
        def own(tensor: Tensor) -> Tensor:  # a copy, so that no job can disturb the next
            return tensor.to(self.device, copy=True)

        data, seed = self.data, self.order.seed
        n_classes, uses = len(data.class_names), uses_of(method)

        def prepare() -> dict[str, Tensor]:
            inputs = Inputs(x=as_float(own(split.x)), n_classes=n_classes, seed=seed)
            with hardware.fitting():
                prepared = dict(method.seeded_prepare(inputs))
            if not all(isinstance(value, Tensor) for value in prepared.values()):
                raise ContractError("prepare() must return a dict of tensors")
            return prepared

        prepared = {}
        if type(method).prepare is not Method.prepare:
            key = digest(split.x, n_classes, method.config(), self.order.code, seed)
            prepared = cached("prepared", key, prepare)
        groups = split.group if "group_labels" in uses else None
        target = data.target if uses & TARGET_USES else None
        labelled = target if "target_labels" in uses else None
        if target and (labelled or target_x is None):
            target_x = target.x
        train = Data(
            target_x=as_float(own(target_x)) if target and target_x is not None else None,
            target_y=own(labelled.y) if labelled else None,
            prepared={name: tensor.to(self.device) for name, tensor in prepared.items()},
            x=as_float(own(split.x)),
            y=own(split.y),
            group=None if groups is None else own(groups),
            population=data.population and data.population.to(self.device),
            generator=deepcopy(data.generator) if "generator" in uses else None,
            disclosed=self.order.threat.disclosed(data),
            n_classes=n_classes,
            seed=seed,
            noise_seed=seed_from("noise", seed),
            keeps=True,
            alpha=alpha,
        )
        return Trial(method, train, as_float(own(test_x)), self.order.certifies)


def explain(error: BaseException) -> str:
    """The error and the way to it, without the folders of this machine: records are published."""
    if isinstance(error, ContractError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    trail = ", from ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))
    return f"{type(error).__name__}: {error} (at {trail})"
