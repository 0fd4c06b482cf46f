"""Runs the tasks of a job on one device. A method's errors become failed outcomes."""

import time
import traceback
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import pandas as pd
from torch import Tensor

from harness.audit.leaks import undeclared_weights
from harness.audit.uses import uses_of
from harness.audit.verdict import decide, quote_plugins
from harness.contracts.assessment import Assessment
from harness.contracts.attack import Attack
from harness.contracts.evaluation import AuditLimits, Evaluation
from harness.contracts.kinds import Kind, find_parts, paths_in
from harness.contracts.method import Data, Method, seed_globals
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import ContractError, Trial, prepare
from harness.data import Split, Splits
from harness.errors import WriteError
from harness.results.records import TARGET_USES, Selection, Verdict
from harness.running.device import DeviceData
from harness.suite.search_in_fit import ChosenModel, SearchInFit
from harness.suite.selection import Candidate, Rule, is_part_of_fit
from harness.utils import hardware
from harness.utils.cache import Stored, cached, digest, recording, seed_from
from harness.utils.memory import PEAK, require_memory
from harness.utils.reads import Read, recording_reads, set_home
from harness.utils.row_hashes import with_hashes


@dataclass(frozen=True, eq=False)
class JobSpec:
    """Everything that a worker needs to run a job, except its data."""

    threat: ThreatModel
    alpha: float
    candidates: list[Candidate]
    rule: Rule | None
    audit: AuditLimits
    seed: int
    code: str
    features: str  # a hash of the inputs as the method gets them, to the last bit
    certifies: bool
    chooses_on_test: bool
    attacks: tuple[Attack, ...]
    earlier: Assessment | None  # of the same job with fewer attacks
    skips_features: bool
    gives_validation: bool
    home: str  # the suite's folder


@dataclass(frozen=True)
class RunWhole:
    """Run the whole job in one piece."""


@dataclass(frozen=True)
class Fit:
    """Fit before any shard starts, so that all shards use one trained model."""


@dataclass(frozen=True)
class RunShard:
    """Evaluate these test examples."""

    positions: range


@dataclass(frozen=True, eq=False)
class Finish:
    """Join the rows of all shards, and decide the verdict."""

    rows: pd.DataFrame


WorkerTask = RunWhole | Fit | RunShard | Finish


@dataclass(frozen=True, eq=False)
class Outcome:
    verdict: Verdict | None = None  # if this ends the job
    found: Assessment | None = None  # unless it failed
    selection: Selection | None = None
    rows: pd.DataFrame | None = None
    stored: Stored = field(default_factory=dict)  # the checkpoints that the fit read or wrote
    read: Read = field(default_factory=dict)  # the files that it opened and the suite does not name
    answers: list[int] = field(default_factory=list)  # of its model, on the first test examples
    seconds: float = 0
    machine: dict[str, str] = field(default_factory=dict)

    @classmethod
    def failure(cls, cause: str | BaseException) -> Self:
        verdict = Verdict(
            status="failed", message=cause if isinstance(cause, str) else explain(cause)
        )
        if not isinstance(cause, str | ContractError):
            verdict.published_as = f"It raised {type(cause).__name__}. Its author has the message."
        return cls(verdict)


class JobRunner:
    """Runs one job's tasks. The first task that needs the model fits it, and the rest reuse it."""

    def __init__(self, spec: JobSpec, data: Splits, on_device: DeviceData) -> None:
        self.spec, self.data = spec, data
        self.on_device, self.device = on_device, on_device.device
        self._read: Read = {}

    @cached_property
    def _named(self) -> list[Path]:
        spec = self.spec
        parts = find_parts(Kind, [spec.threat, spec.attacks, [c.method for c in spec.candidates]])
        return [*paths_in(parts), *(file for part in parts for file in part.files())]

    def perform(self, task: WorkerTask) -> Outcome:
        started = time.perf_counter()
        hardware.use(self.device)
        set_home(self.spec.home)
        try:
            with recording_reads(self._named) as opened:
                opened.read = self._read  # a model outlives the task that fitted it
                outcome = replace(self._perform(task), read=opened.manifest())
        except WriteError:  # a full disk is not the job's fault, and would stop the next too
            raise
        except (Exception, SystemExit) as error:
            outcome = Outcome.failure(error)
        machine = hardware.machine(self.device) | {"features": self.spec.features}
        return replace(outcome, seconds=time.perf_counter() - started, machine=machine)

    def _perform(self, task: WorkerTask) -> Outcome:
        evaluation, stored = self._evaluation
        if isinstance(task, RunWhole):
            task = Finish(evaluation.run(range(len(self.data.test))))
        if isinstance(task, Finish):
            return self._finish(evaluation, evaluation.join(task.rows))
        answers = self._answers
        rows = evaluation.run(task.positions) if isinstance(task, RunShard) else None
        return Outcome(rows=rows, stored=stored, answers=answers)

    def replay(self, position: int, witness: dict[str, Any]) -> tuple[str, bool]:
        hardware.use(self.device)
        set_home(self.spec.home)
        return self._evaluation[0].replay(position, witness)

    @cached_property
    def _evaluation(self) -> tuple[Evaluation[Any], Stored]:
        """With its model fitted, and the checkpoints that this read or wrote."""
        spec = self.spec
        with recording() as stored:
            trial = self.chosen[0]
            evaluation = spec.threat.evaluation(
                spec.threat, trial, self.data, spec.audit, spec.earlier
            )
            _ = evaluation.model
        return evaluation, stored

    @cached_property
    def _answers(self) -> list[int]:
        """They tell two models apart, even where a fit stores nothing."""
        trial, model = self.chosen[0], self._evaluation[0].model
        count = min(part.examples_per_shard for part in find_parts(Method, trial.method)) // 2
        seed_globals(trial.train.noise_seed, trial.test)
        return (
            trial.predict(model, trial.test[: max(count, 1)]).tolist() if model is not None else []
        )

    def _finish(self, evaluation: Evaluation[Any], found: Assessment) -> Outcome:
        spec, model, (trial, selection) = self.spec, evaluation.model, self.chosen
        if spec.rule and isinstance(model, ChosenModel):
            scores = dict(enumerate(model.accuracies))
            selection = spec.rule.selection(spec.candidates, scores, model.best, {})
        found = replace(
            found,
            caveats=[self._withheld, *found.caveats],
            diagnostics=trial.diagnostics(model) if model is not None else {},
            table=pd.DataFrame() if found.table is None else found.table,
        )
        caveat = model.caveat() if model is not None else ""
        verdict = quote_plugins(decide(spec.threat, found), caveat, trial.attack_errors)
        return Outcome(verdict, found, selection)

    @cached_property
    def _withheld(self) -> str:
        """Why there is no certificate. A trial that loses has had a say in the choice too."""
        spec = self.spec
        causes = (undeclared_weights(each.method, spec.threat) for each in spec.candidates)
        return next(filter(None, causes), "") if spec.certifies else ""

    @cached_property
    def chosen(self) -> tuple[Trial, Selection | None]:
        """The job's method, or the winner of its search."""
        spec, data = self.spec, self.data
        held = (data.target or data.test) if spec.chooses_on_test else data.validation
        # A bound on the examples that chose the winner must hold for every candidate at once.
        alpha = spec.alpha / (len(spec.candidates) if held is data.test else 1)
        method, train, selection = spec.candidates[0].method, data.train, None
        if is_part_of_fit(spec.rule, spec.threat):
            method = SearchInFit(trials=[c.method for c in spec.candidates], share=spec.rule.share)
        elif spec.rule:
            folds = spec.rule.folds(data.train, held, spec.seed)
            # A candidate that adapts does so to the inputs that it is scored on.
            method, selection = spec.rule.choose(
                spec.candidates, folds, lambda m, t, x: self._trial(alpha, m, t, x, x), spec.threat
            )
            train = spec.rule.winner_data(train, folds)
        return self._trial(alpha, method, train, data.test.x), selection

    def _trial(
        self,
        alpha: float,
        method: Method,
        split: Split,
        test_x: Tensor,
        target_x: Tensor | None = None,
    ) -> Trial:
        data, seed, copied = self.data, self.spec.seed, self.on_device.copy
        n_classes, uses = len(data.class_names), uses_of(method)

        x, prepared = with_hashes(copied(split.x), split.stored), {}
        if type(method).prepare is not Method.prepare:
            inputs = self.on_device.digest(split.x), split.stored
            key = digest(*inputs, n_classes, method.config(), self.spec.code, seed)
            prepared = cached(
                "prepared", key, partial(prepare, method, x, n_classes, seed), self._named
            )
        groups = split.group if "group_labels" in uses else None
        target = data.target if uses & TARGET_USES else None
        labelled = target if "target_labels" in uses else None
        if target and (labelled or target_x is None):
            target_x = target.x
        train = Data(
            target_x=copied(target_x) if target and target_x is not None else None,
            target_y=copied(labelled.y) if labelled else None,
            prepared={name: tensor.to(self.device) for name, tensor in prepared.items()},
            x=x,
            y=copied(split.y),
            group=None if groups is None else copied(groups),
            population=data.population and data.population.to(self.device),
            generator=deepcopy(data.generator) if "generator" in uses else None,
            disclosed=self.spec.threat.disclosed(data),
            class_names=data.class_names,
            input_names=data.input_names,
            framing=data.framing,
            spread=data.spread,
            cells=data.cells,
            n_classes=n_classes,
            seed=seed,
            noise_seed=seed_from("noise", seed),
            keeps=True,
            alpha=alpha,
        )
        if "validation_data" in uses and self.spec.gives_validation and (held := data.validation):
            group = None if groups is None or held.group is None else copied(held.group)
            own = Data(
                x=copied(held.x), y=copied(held.y), group=group, n_classes=n_classes, seed=seed
            )
            train = replace(train, validation=own)
        certifies = self.spec.certifies and not self._withheld
        spec, test = self.spec, copied(test_x)
        trial = Trial(
            method, train, test, certifies, spec.attacks, skips_features=spec.skips_features
        )
        # Under a threat to the training data, the order of the fits is a part of the audit.
        if spec.threat.traits.changes_training_data or any(
            each is not None
            for each in (train.disclosed, train.population, train.generator, train.validation)
        ):
            return trial
        read = train.x, train.y, train.group, train.target_x, train.target_y, train.spread
        # A fitted model holds the cells of the test rows too.
        cells = train.cells and train.cells.digest
        return replace(trial, fit_key=lambda: digest(method.config(), seed, alpha, cells, *read))


def check_memory(method: Method, size: int) -> None:
    """Raises if the method would run out of memory on training inputs of so many bytes."""
    if not all(part.streams_data for part in find_parts(Method, method)):
        able = ", ".join(kind for kind, other in Method.kinds.items() if other.streams_data)
        advice = f"Set the data set's 'subsample', or choose a method that streams: {able}."
        require_memory(PEAK * size, f"{method.kind} on {size / 2**30:.1f} GiB of inputs", advice)


def explain(error: BaseException) -> str:
    """Formats an error with a short traceback. Records are published, so it omits folders."""
    if isinstance(error, ContractError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    trail = ", from ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))
    return f"{type(error).__name__}: {error} (at {trail})"
