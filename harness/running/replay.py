"""`harness replay`: fits a row's model again, and tries one of its stored witnesses on it."""

import math
from collections.abc import Sequence

from harness.errors import InputError
from harness.results.publishing import without_folders
from harness.results.records import row_identity, row_name
from harness.results.witnesses import StoredWitness
from harness.running.request import Request
from harness.running.runner import PlanRunner
from harness.suite.plan import Job, Plan, make_plans
from harness.utils.hardware import choose_devices

CLOSE = 1e-3


def choose(witnesses: Sequence[StoredWitness], **wanted: float | None) -> StoredWitness:
    """The first that has all of the `wanted` values that are given."""
    given = {name: value for name, value in wanted.items() if value is not None}
    for witness in witnesses:
        if all(getattr(witness, name) == value for name, value in given.items()):
            return witness
    which = " and ".join(f"{name} {value:g}" for name, value in given.items())
    raise InputError(f"the file has no witness{' with ' * bool(which)}{which}.")


def replay(request: Request, stated: StoredWitness) -> tuple[str, bool]:
    """Says what the witness does, and whether it holds."""
    plan, job = _job(make_plans(request.file(), request.limit)[0], stated)
    runner = PlanRunner(plan, choose_devices(request.device))
    if stated.index is None:
        return _found_again(runner, job, stated)
    data = runner.data(job)
    if stated.index not in (indices := data.test.index.tolist()):
        raise InputError(f"the suite has no test example {stated.index}.")
    said, works = runner.job_runner(job, data).replay(indices.index(stated.index), stated.witness)
    return f"Test example {stated.index}. {said}", works


def _job(plans: Sequence[Plan], stated: StoredWitness) -> tuple[Plan, Job]:
    def is_its_row(job: Job) -> bool:
        own = row_identity(job.entry.method.kind, without_folders(job.entry.params(defaults=False)))
        return own == row_identity(stated.method, stated.params) and job.seed == stated.seed

    # A site adds a folder's name to that of a board that was measured on other terms.
    boards = [plan for plan in plans if plan.board.name == stated.board] or plans
    if not (jobs := [(plan, job) for plan in boards for job in plan.jobs if is_its_row(job)]):
        row = row_name(stated.method, stated.params)
        raise InputError(f"the witness is against {row}, seed {stated.seed}. The suite lacks that.")
    for plan, job in jobs:
        if job.data_digest == stated.data:
            return plan, job
    raise InputError(
        "the witness was found on other data than the suite's. Give the same --limit and --set."
    )


def _found_again(runner: PlanRunner, job: Job, stated: StoredWitness) -> tuple[str, bool]:
    """A threat model derives the worst shift from the model, and then measures it under that."""
    record, threat = runner.execute(job)[0], runner.plan.board.threat
    if record.verdict.status == "failed":
        return f"Its job failed: {record.verdict.message}", False
    points = [p for p in record.summary.points if p.budget == stated.budget and p.witness]
    if not points:
        raise InputError(f"the suite gives no witness at the budget {stated.budget}.")
    point, form = points[0], ".2%" if threat.unit == "share" else ".6g"

    def shown(value: float | None) -> str:
        return "unknown" if value is None else format(value, form)

    where = "" if point.budget is None else f" at {point.budget:g} ({threat.budget_label})"
    same = _close(point.witness, stated.witness)
    return (
        f"A new fit has {'the same' if same else 'another'} witness{where}. Under it the "
        f"{threat.metric} is {shown(point.attacked)}, and the file states "
        f"{shown(stated.attacked)}. The certificate is {shown(point.certified)}.",
        same and _close(point.attacked, stated.attacked),
    )


def _close(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_close, one, other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=CLOSE, abs_tol=CLOSE)
    return one == other
