"""Runs the jobs of a suite that have no record yet."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace

import torch

from harness.contracts.assessment import Assessment
from harness.contracts.kinds import is_built_in
from harness.contracts.trial import sharing_fits
from harness.errors import InputError
from harness.results.records import Board, Record
from harness.results.standings import rows_of
from harness.results.store import RecordStore, Results, store_for
from harness.running.job_state import JobState, job_states
from harness.running.local import LocalWorker
from harness.running.remote import WorkerSetup, declared
from harness.running.request import Request
from harness.running.runner import PlanRunner
from harness.running.schedule import Schedule
from harness.running.shards import ShardStore
from harness.running.worker import InProcess, Worker
from harness.suite.plan import Job, Plan, make_plans
from harness.suite.source import sharing_data
from harness.utils import hardware
from harness.utils.cache import cache_dir
from harness.utils.files import check_writable, remove_old_drafts
from harness.utils.progress import console
from harness.utils.reads import Read, recording_reads

MAX_LINES = 100  # printed about successful jobs, as a sweep has thousands


def run(request: Request) -> tuple[list[Results], dict[str, str]]:
    """The board of each threat model that applies, and for each of the others, why it does not."""
    _ = request.part  # a wrong one is refused first
    check_writable(request.out, "--out")
    check_writable(cache_dir(), "HARNESS_CACHE_DIR")
    # A cluster's GPUs need not be on this machine, which only extracts features.
    devices = hardware.choose_devices(
        "auto" if request.ray and request.device != "cpu" else request.device
    )
    with recording_reads() as suites:
        file = request.file()
    with sharing_data() if len(file.by_threat()) > 1 else nullcontext():
        plans, reasons = make_plans(file, request.limit)
        for kind, reason in reasons.items():
            console.print(f"Left out {kind}: {reason}")
        request.check_only(job.row for plan in plans for job in plan.jobs)
        with sharing_fits(len(plans) > 1):
            return [_run(request, plan, devices, suites.read) for plan in plans], reasons


def _run(request: Request, plan: Plan, devices: list[torch.device], suites: Read) -> Results:
    request = replace(request, time_limit=request.time_limit or plan.suite.time_limit)
    store = store_for(request.out, plan.suite.name)
    runner = PlanRunner(plan, devices, store)
    shards, board = ShardStore(store.folder / "shards"), plan.board
    states = list(job_states(plan, shards, request.shard_size, request.part))
    states = [each for each in states if request.only in (None, each.job.row)]
    new = [each for each in states if store.reusable(each.job.key) is None]
    console.print(f"{plan.suite.name}: {len(new)} to run, {len(states) - len(new)} cached")
    for note in plan.left_out:
        console.print(note)
    with hardware.threads(request.threads):
        for state in new:  # before any job starts, as these can still find bad input
            if plan.steps:
                runner.data(state.job)
            if not request.ray:
                runner.check_memory(state.job)
        with _workers(request, plan, devices, new) as workers:
            imported = [key for key in _imported(plan, store) if store.reusable(key)]
            board = with_baselines(board, runner).model_copy(update={"imported": imported})
            to_run = {each.job.key for each in new}
            for job in (job for job in plan.jobs if job.key not in to_run):
                _refresh(runner, store, job.key, job)
            for key in imported:
                _refresh(runner, store, key, plan.jobs[0])
            for state in new:
                store.remove_damaged(state.job.key)
            store.save_board(board)
            store.save_inputs(suites | plan.read)
            with closing(Schedule(runner, new, request.time_limit).run(workers)) as ended:
                for number, (job, outcome) in enumerate(ended, start=1):
                    record, table = runner.record(job, outcome)
                    store.save(record, table, outcome.read)
                    if table is not None:  # a failed job keeps its shards for the next run
                        shards.clear(job.key)
                    _report(record, number, len(new))
    remove_old_drafts(store.folder)
    results = store.results(board)
    if waiting := len({*board.jobs, *board.imported}) - len(results.records):
        done = f"Row {request.only}" if request.only else f"Part {request.shard}"
        console.print(f"{done} is done. {waiting} of the jobs wait for other parts")
    else:
        sections = list(map(rows_of, results.by_dataset()))
        board = board.model_copy(update={"reports": plan.suite.threat_model.reports(sections)})
        store.save_board(board)
    return replace(results, board=board)


def with_baselines(board: Board, runner: PlanRunner) -> Board:
    accuracies = [
        {"trusted_accuracy": runner.trusted_accuracy(keys)} for keys in board.jobs_by_data
    ]
    variants = [
        v.model_copy(update=own) for v, own in zip(board.variants, accuracies, strict=False)
    ]
    return board.model_copy(update={"variants": variants, **accuracies[0]})


@contextmanager
def _workers(
    request: Request, plan: Plan, devices: list[torch.device], new: list[JobState]
) -> Iterator[list[Worker]]:
    most = sum(len(each.own) or 1 for each in new)
    count = min(request.workers or len(devices), most)
    # Only another process can be stopped, or can crash without ending the run.
    apart = request.time_limit or (request.isolate_plugins and not is_built_in(declared(plan)))
    if request.ray and new:
        try:
            from harness.running.cluster import cluster_workers
        except ImportError as error:
            raise InputError("--ray needs Ray: pip install 'ray>=2.40'.") from error
        asked = request.workers, request.device, request.gpus_per_task, request.threads
        with cluster_workers(plan, request.ray, *asked) as workers:
            yield workers[:most]
    elif count > 1 or (count and apart):
        setup = WorkerSetup.of(plan, hardware.Threads.among(count, request.threads))
        yield [LocalWorker(setup, devices[i % len(devices)], count == 1) for i in range(count)]
    else:
        yield [InProcess(devices[0])]


def _imported(plan: Plan, store: RecordStore) -> list[str]:
    """The keys of the board's imported rows, if its data and threat model are unchanged."""
    try:
        before = store.board()
    except InputError:
        return []
    if before is None or not before.imported:
        return []
    if not before.same_benchmark(plan.board):
        console.print("The rows imported to this board are of other data or threats: left off")
        return []
    return before.imported


def _refresh(runner: PlanRunner, store: RecordStore, key: str, job: Job) -> None:
    """Updates what a job's key leaves out: the method's docstring, and some budgets.

    `job` is the record's own or, for one that was imported, any on the same data.
    """
    if kept := store.reusable(key):
        record, updated = kept[0], kept[0].model_copy()
        budgets = [point.budget for point in record.summary.points if point.budget is not None]
        if budgets != runner.plan.suite.threat_model.budgets:
            updated.summary = runner.summarise(job, Assessment.stated_by(*kept))
        updated.about = job.entry.method.summary() if key == job.key else record.about
        if updated != record:
            store.save(updated)


def _report(record: Record, number: int, total: int) -> None:
    if record.verdict.status != "ok" or number % math.ceil(total / MAX_LINES) == 0:
        status = f"{record.verdict.status} in {record.seconds:.1f} s"
        console.print(f"[{number}/{total}] {record.method}: {status}")
