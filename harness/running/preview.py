"""`--dry-run`: what a run would do. It downloads nothing, fits nothing and writes no result."""

from collections.abc import Iterator

from harness.declared import Kind, nested
from harness.plan import make_plan
from harness.records import settings
from harness.running.assignment import Assignment, assignments
from harness.running.request import Request
from harness.running.run import reusable
from harness.running.shards import Shards, covered
from harness.store import Shelf, shelf_for
from harness.suite import Entry, read_suite


def preview(request: Request) -> Iterator[str]:
    file, part = request.file(), request.part
    with file.blamed():
        suite, datasets, entries = read_suite(file)
        methods = [c.method for entry in entries for c in entry.candidates[suite.all_seeds[0]]]
        named = [[each.dataset for each in datasets], suite.features, suite.threat_model, methods]
        missing = dict.fromkeys(name for kind in nested(Kind, named) for name in kind.downloads())
    if missing:  # a job's key is a hash of their content
        yield from (f"{_row(e, seed)}: not known yet" for seed in suite.all_seeds for e in entries)
        yield f"{suite.name}: what is cached can be told only after these downloads."
        yield from (f"Would download {name}" for name in missing)
        return
    plan = make_plan(file, request.limit)
    shelf, states = shelf_for(request.out, suite.name), []
    labels = {key: f"{each.label}: " for each in plan.board.variants for key in each.jobs}
    for each in assignments(plan, Shards(shelf.folder / "shards"), request.shard_size, part):
        states.append(_state(each, shelf))
        yield f"{labels.get(each.job.key, '')}{_row(each.job.entry, each.job.seed)}: {states[-1]}"
    yield from plan.left_out
    cached = states.count("cached")
    yield f"{suite.name}: {len(states) - cached} to run, {cached} cached. Nothing to download."


def _row(entry: Entry, seed: int) -> str:
    written = settings(entry.params(defaults=False))
    return f"{entry.method.kind}{f' ({written})' * bool(written)}, seed {seed}"


def _state(assignment: Assignment, shelf: Shelf) -> str:
    if reusable(shelf, assignment.job.key):
        return "cached"
    if not assignment.own:
        return "for other parts"
    if len(assignment.pieces) == 1:
        return "to run"
    done = covered(assignment.store.load(assignment.job.key))
    left = sum(not done.issuperset(piece) for piece in assignment.own)
    return f"to run {left} of its {len(assignment.pieces)} shards"
