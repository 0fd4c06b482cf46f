"""Running a suite: only the jobs that have no record yet."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pandas as pd
import torch

from harness import hardware
from harness.cache import cache_dir
from harness.errors import InputError
from harness.files import check_writable, remove_old_drafts
from harness.plan import Plan, make_plan
from harness.progress import console
from harness.records import Record
from harness.running.assignment import Assignment, assignments
from harness.running.bench import Workbench
from harness.running.local import LocalWorker
from harness.running.parcel import Briefing
from harness.running.request import Request
from harness.running.schedule import Schedule
from harness.running.shards import Shards
from harness.running.worker import InProcess, Worker
from harness.store import Results, Shelf, shelf_for

MOST_LINES = 100  # about jobs that went well: a sweep has thousands


def run(request: Request) -> Results:
    part = request.part
    check_writable(request.out, "--out")
    check_writable(cache_dir(), "HARNESS_CACHE_DIR")
    # A cluster's GPUs need not be on this machine, which only extracts features.
    devices = hardware.choose_devices(
        "auto" if request.ray and request.device != "cpu" else request.device
    )
    plan = make_plan(request.file(), request.limit)
    bench, shelf = Workbench(plan, devices[0]), shelf_for(request.out, plan.suite.name)
    shards, board = Shards(shelf.folder / "shards"), plan.board
    dealt = list(assignments(plan, shards, request.shard_size, part))
    new = [each for each in dealt if reusable(shelf, each.job.key) is None]
    console.print(f"{plan.suite.name}: {len(new)} to run, {len(dealt) - len(new)} cached")
    for note in plan.left_out:
        console.print(note)
    with hardware.threads(request.threads):
        for assignment in new if plan.steps else ():
            bench.data(assignment.job)  # the last place where input can prove bad
        with _workers(request, plan, devices, new) as workers:
            imported = [key for key in _imported(plan, shelf) if reusable(shelf, key)]
            board = board.model_copy(update={"imported": imported})
            for key in {*board.jobs, *imported} - {each.job.key for each in new}:
                _refresh(plan, shelf, key)
            for assignment in new:
                shelf.remove_damaged(assignment.job.key)
            shelf.save_board(board)
            with closing(Schedule(bench, new, request.time_limit).run(workers)) as ended:
                for number, (job, outcome) in enumerate(ended, start=1):
                    record, table = bench.record(job, outcome)
                    shelf.save(record, table)
                    if table is not None:  # those of a failed job spare its next run some work
                        shards.clear(job.key)
                    _report(record, number, len(new))
    remove_old_drafts(shelf.folder)
    results = shelf.results(board)
    if waiting := len({*board.jobs, *board.imported}) - len(results.records):
        console.print(f"Part {request.shard} is done. {waiting} of the jobs wait for other parts")
    else:
        board = board.model_copy(update={"reports": plan.suite.threat_model.reports(results)})
        shelf.save_board(board)
    return replace(results, board=board)


@contextmanager
def _workers(
    request: Request, plan: Plan, devices: list[torch.device], new: list[Assignment]
) -> Iterator[list[Worker]]:
    most = sum(len(each.own) or 1 for each in new)
    count = min(request.workers or len(devices), most)
    if request.ray and new:
        try:
            from harness.running.cluster import cluster_workers
        except ImportError as error:
            raise InputError("--ray needs Ray: pip install 'threat-harness[ray]'.") from error
        asked = request.workers, request.device, request.gpus_per_task, request.threads
        with cluster_workers(plan, request.ray, *asked) as workers:
            yield workers[:most]
    elif count > 1 or (count and request.time_limit):  # only another process can be stopped
        briefing = Briefing.of(plan, hardware.Threads.among(count, request.threads))
        yield [LocalWorker(briefing, devices[i % len(devices)]) for i in range(count)]
    else:
        yield [InProcess(devices[0])]


def reusable(shelf: Shelf, key: str) -> tuple[Record, pd.DataFrame] | None:
    """A failure may have been the machine's, and a damaged record can be made again."""
    try:
        record = shelf.record(key)
        if record is None or record.verdict.status == "failed":
            return None
        return record, shelf.examples(key)
    except InputError:
        return None


def _imported(plan: Plan, shelf: Shelf) -> list[str]:
    """Rows that were imported to this board stay on it, while it is about the same thing."""
    try:
        before = shelf.board()
    except InputError:
        return []
    if before is None or not before.imported:
        return []
    if not before.same_contest(plan.board):
        console.print("The rows imported to this board are of other data or threats: left off")
        return []
    return before.imported


def _refresh(plan: Plan, shelf: Shelf, key: str) -> None:
    """The suite may now ask for other budgets."""
    if kept := reusable(shelf, key):
        record, table = kept
        summary = plan.suite.threat_model.refreshed(record.summary, table)
        if summary != record.summary:
            shelf.save(record.model_copy(update={"summary": summary}))


def _report(record: Record, number: int, total: int) -> None:
    if record.verdict.status != "ok" or number % math.ceil(total / MOST_LINES) == 0:
        status = f"{record.verdict.status} in {record.seconds:.1f} s"
        console.print(f"[{number}/{total}] {record.method}: {status}")
