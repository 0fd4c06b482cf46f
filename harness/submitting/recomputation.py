"""`harness verify --recompute`: this runs the submission's code, with the user's rights."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from harness.contracts.checks import Likeness, Result, Stage
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.data import Generated
from harness.results.records import Record, row_identity
from harness.results.standings import rows_of
from harness.running.runner import PlanRunner
from harness.submitting.check_suite import CheckSuite
from harness.submitting.method_checks import check_faults
from harness.submitting.replanning import plan_again
from harness.submitting.verification import Submission, declared, no_audit_is_possible
from harness.suite.plan import Job, Plan
from harness.suite.selection import is_part_of_fit
from harness.utils.cache import cache_dir, seed_from
from harness.utils.environment import environment
from harness.utils.progress import track

JOBS = 3  # recomputed per row, out of its seeds and data sets


@dataclass(frozen=True)
class SubmittedJob:
    name: str  # of its row
    record: Record
    job: Job | None  # None if the manifest plans no such job

    def methods(self, record: Record, threat: ThreatModel) -> list[Method]:
        """What the record's certificate rests on: a search's winner, or all trials within a fit."""
        assert self.job
        candidates = self.job.entry.candidates[self.job.seed]
        if is_part_of_fit(self.job.entry.select, threat):
            return [each.method for each in candidates]
        chosen = record.selection and record.selection.chosen
        return [next((each for each in candidates if each.drawn == chosen), candidates[0]).method]


@dataclass(frozen=True)
class Recomputation:
    """Checks a submission's methods, then audits and recomputes a sample of its jobs."""

    submission: Submission
    seed: int  # the keeper's: with the board, it alone decides which examples are drawn
    sample: int
    report: Callable[[str], None]

    def faults(self, weights: Path | None, device: torch.device) -> list[str]:
        """A line for each fault, which starts with the stage that found it."""
        with TemporaryDirectory() as scratch:
            plan = plan_again(self.submission, weights, Path(scratch))
            if plan.board.terms() != self.submission.official.board.terms():
                return [f"{Stage.RECOMPUTATION}: its code changes the board's terms."]
            chosen, runner = self._chosen(plan), PlanRunner(plan, [device])
            if unplanned := {each.name for each in chosen if each.job is None}:
                cause = "its parameters or weights are not those of its manifest"
                return [f"{Stage.RECOMPUTATION}: {name}: {cause}." for name in sorted(unplanned)]
            methods = {
                row_identity(method.kind, method.params()): (each, method)
                for each in chosen
                for method in each.methods(each.record, plan.suite.threat_model)
            }
            return [
                f"{Stage.CHECK}: {each.name}: {fault}"
                for each, method in methods.values()
                for fault in self._check_faults(runner, each, method)
            ] or [
                f"{stage}: {each.name}: {fault.rstrip('.')}."
                for each in track(chosen, "recompute")
                for stage, fault in self._job_faults(runner, each, 1 / len(chosen))
                if fault
            ]

    def _chosen(self, plan: Plan) -> list[SubmittedJob]:
        jobs = {job.key: job for job in plan.jobs}
        rows: dict[str, list[SubmittedJob]] = {}
        sections = self.submission.results.by_dataset()
        for keys, section in zip(plan.board.jobs_by_data, sections, strict=True):
            planned = {
                (row_identity(job.entry.method.kind, job.entry.params()), job.seed): job
                for job in (jobs[key] for key in keys)
            }
            for row in rows_of(section):
                rows.setdefault(row.identity, []).extend(
                    SubmittedJob(row.label, r, planned.get((r.identity, r.seed or 0)))
                    for r in sorted(row.records, key=lambda record: record.seed or 0)
                )
        return [
            each
            for row in rows.values()
            for each in random.Random(self.seed).sample(row, min(JOBS, len(row)))
        ]

    def _check_faults(
        self, runner: PlanRunner, submitted: SubmittedJob, method: Method
    ) -> Iterator[str]:
        assert submitted.job
        shape = list(runner.data(submitted.job).test.x.shape[1:])
        return check_faults(method, runner.plan.suite.threat_model, shape, self.report)

    def _job_faults(
        self, runner: PlanRunner, submitted: SubmittedJob, share: float
    ) -> Iterator[tuple[str, str]]:
        """Runs one job again, under the board's own audit. Gives each fault with its stage."""
        record, job, suite = submitted.record, submitted.job, self.submission.official.suite
        assert job
        stream = random.Random(seed_from(self.seed, job.data_digest, job.seed))
        limits = suite.audit.model_copy(update={"seed": stream.getrandbits(63)})
        data, checks = runner.data(job), suite.threat_model.checks(suite.threat_model)
        least = max(self.sample, limits.audited(len(data.test)))
        rows = checks.sample(len(data.test), least, stream)
        hunted = ""
        with _empty_cache():
            again, table = runner.execute(
                replace(job, entry=replace(job.entry, audit=limits)), rows
            )
            if again.verdict.status == "ok" and again.verdict.basis:
                hunted = checks.hunt(CheckSuite(runner, job, data), share, stream)
        yield Stage.AUDIT, hunted

        like = _likeness(runner.plan, job, record, again)
        stated, winners = (submitted.methods(each, suite.threat_model) for each in (record, again))
        if again.selection and winners != stated:
            # Other hardware, or an oracle's other examples, may honestly change the choice.
            if like.identical and "test_labels" not in job.uses:
                yield (
                    Stage.RECOMPUTATION,
                    "its search chooses other settings than its record states",
                )
            for fault in self._check_faults(runner, submitted, winners[0]):
                yield Stage.CHECK, fault
        verdict = again.verdict
        if table is None or verdict.status == "refuted":
            yield Stage.AUDIT, f"it is {verdict.status}: {verdict.message}"
        elif verdict.unaudited and not no_audit_is_possible(again, data):
            yield Stage.AUDIT, verdict.unaudited
        elif changed := [k for k, v in declared(again).items() if declared(record)[k] != v]:
            yield Stage.RECOMPUTATION, f"its code gives another '{changed[0]}' than its record does"
        elif verdict.basis != record.verdict.basis:
            yield (
                Stage.RECOMPUTATION,
                f"its certificate is {verdict.basis}, not {record.verdict.basis}",
            )
        else:
            claimed = Result(record, self.submission.results.store.examples(record.key))
            yield from checks.compare(claimed, Result(again, table), like, suite.alpha)


def _likeness(plan: Plan, job: Job, record: Record, again: Record) -> Likeness:
    def same(*keys: str) -> bool:
        return all(again.provenance[key] == record.provenance.get(key) for key in keys)

    # Where no machine can get other features, a record gains nothing by saying that it did.
    splits = job.source.load(job.seed).data.splits.values()
    exact = not isinstance(job.source.entry.dataset, Generated)
    exact &= all(split.hashes is None for split in splits)
    exact &= "raw_inputs" in job.uses or all(step.exact for step in plan.suite.features)
    return Likeness(exact or same("features"), same("hardware", "rounding", "torch"))


@contextmanager
def _empty_cache() -> Iterator[None]:
    """Hides what earlier jobs prepared, trained or sampled. Only a hub's downloads are shared."""
    downloads = cache_dir().absolute() / "hub"
    with TemporaryDirectory() as folder, environment(HARNESS_CACHE_DIR=folder):
        with suppress(OSError):  # Windows may allow no links, and then they are downloaded again
            downloads.mkdir(parents=True, exist_ok=True)
            (Path(folder) / "hub").symlink_to(downloads, target_is_directory=True)
        yield
