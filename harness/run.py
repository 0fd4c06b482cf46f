"""Running a suite: only the jobs that have no record yet, here or in worker processes."""

import math
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pandas as pd
import torch

from harness.cache import cache_dir
from harness.errors import InputError
from harness.files import check_writable
from harness.job import Workbench
from harness.plan import Job, Plan, make_plan
from harness.progress import console, track
from harness.records import Record
from harness.store import Results, Shelf, open_shelf, shelf_for
from harness.suite_file import SuiteFile, find_suite

MOST_LINES = 100  # about jobs that went well: a sweep has thousands

Finished = tuple[Record, pd.DataFrame | None]


@dataclass(frozen=True)
class Request:
    suite: str
    out: Path = Path("results")
    limit: int | None = None
    device: str = "auto"
    workers: int = 1
    overrides: tuple[str, ...] = ()


def run(request: Request) -> Results:
    if min(request.workers, 1 if request.limit is None else request.limit) < 1:
        raise InputError("'limit' and 'workers' must be at least 1.")
    check_writable(request.out, "--out")
    check_writable(cache_dir(), "HARNESS_CACHE_DIR")
    bench = _workbench(request)
    plan = bench.plan
    shelf = shelf_for(request.out, plan.suite.name)
    kept = {job.key: _reusable(shelf, job.key) for job in plan.jobs}
    new = [job for job in plan.jobs if kept[job.key] is None]
    console.print(f"{plan.suite.name}: {len(new)} to run, {len(kept) - len(new)} cached")
    for note in plan.left_out:
        console.print(note)
    for job in new if plan.steps else ():
        bench.data(job)  # the last place where input can prove bad: nothing is written yet

    imported = {key: stored for key in _imported(plan, shelf) if (stored := _reusable(shelf, key))}
    for record, table in filter(None, (kept | imported).values()):
        _refresh(plan, shelf, record, table)
    board = plan.board.model_copy(update={"imported": list(imported)})
    shelf.save_board(board)
    finished = _in_workers(request, new) if request.workers > 1 else map(bench.execute, new)
    for number in track(range(1, len(new) + 1), "jobs"):
        record, examples = next(finished)
        shelf.save(record, examples)
        if record.verdict.status != "ok" or number % math.ceil(len(new) / MOST_LINES) == 0:
            status = f"{record.verdict.status} in {record.seconds:.1f} s"
            console.print(f"[{number}/{len(new)}] {record.method}: {status}")
    results = open_shelf(shelf)
    board.reports = plan.suite.threat_model.reports(results)
    shelf.save_board(board)
    return replace(results, board=board)


def _workbench(request: Request) -> Workbench:
    device = choose_device(request.device)
    file = SuiteFile.read(find_suite(request.suite)).overridden(request.overrides)
    return Workbench(make_plan(file, request.limit), device)


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count()
    usable = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if name not in usable:
        raise InputError(
            f"there is no device '{name}' here. Choose from: auto, {', '.join(usable)}."
        )
    return torch.device(name)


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


def _reusable(shelf: Shelf, key: str) -> tuple[Record, pd.DataFrame] | None:
    """A failure may have been the machine's, and a damaged record can be made again."""
    try:
        record = shelf.record(key)
        if record is None or record.verdict.status == "failed":
            return None
        return record, shelf.examples(key)
    except InputError:
        return None


def _refresh(plan: Plan, shelf: Shelf, record: Record, table: pd.DataFrame) -> None:
    """The suite may now ask for other budgets."""
    summary = plan.suite.threat_model.refreshed(record.summary, table)
    if summary != record.summary:
        shelf.save(record.model_copy(update={"summary": summary}))


def _in_workers(request: Request, jobs: list[Job]) -> Iterator[Finished]:
    workers = min(request.workers, len(jobs))
    pool = ProcessPoolExecutor(
        workers,
        multiprocessing.get_context("spawn"),  # CUDA does not survive a fork
        initializer=torch.set_num_threads,
        initargs=(max(torch.get_num_threads() // workers, 1),),
    )
    try:
        for future in as_completed([pool.submit(_work, request, job.key) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


_worker_bench = cache(_workbench)  # each worker plans once, which also loads the plugins


def _work(request: Request, key: str) -> Finished:
    bench = _worker_bench(request)
    for job in bench.plan.jobs:
        if job.key == key:
            return bench.execute(job)
    raise InputError("the suite, its data or its code changed during the run. Run it again.")
