"""`--dry-run` and `--download-only`. Neither fits anything, or writes a result."""

from collections.abc import Iterator

from harness.audit.uses import uses_of
from harness.contracts.kinds import Kind, find_parts
from harness.errors import InputError, NotApplicableError
from harness.results.records import row_name
from harness.results.store import RecordStore, store_for
from harness.running.job_state import JobState, job_states
from harness.running.request import Request
from harness.running.shards import ShardStore, covered
from harness.suite.entries import MethodEntry, Suite, read_suite
from harness.suite.file import SuiteFile
from harness.suite.plan import make_plan, make_plans


def preview(request: Request) -> Iterator[str]:
    rows: set[int] = set()
    for file in request.file().by_threat():
        try:
            yield from _preview(request, file, rows)
        except InputError as error:
            if not (file.one_of_several and isinstance(error.__cause__, NotApplicableError)):
                raise
            yield f"Left out {file.content['threat_model']['kind']}: {error.__cause__}"
    request.check_only(rows)


def download(request: Request) -> str:
    """A plan hashes all that its jobs read, so making one fetches it."""
    wanted = [name for file in request.file().by_threat() for name in _missing(file)[2]]
    make_plans(request.file(), request.limit)
    return f"Downloaded {', '.join(dict.fromkeys(wanted))}." if wanted else "Nothing to download."


def _missing(file: SuiteFile) -> tuple[Suite, list[MethodEntry], list[str]]:
    with file.blamed():
        suite, datasets, entries = read_suite(file)
        methods = [c.method for entry in entries for c in entry.candidates[suite.all_seeds[0]]]
        named: list[object] = [suite.features, suite.threat_model, methods]
        if not suite.stored or any("raw_inputs" in uses_of(method) for method in methods):
            named.insert(0, [each.dataset for each in datasets])
        missing = dict.fromkeys(
            name for kind in find_parts(Kind, named) for name in kind.downloads()
        )
    return suite, entries, list(missing)


def _preview(request: Request, file: SuiteFile, rows: set[int]) -> Iterator[str]:
    """Adds the numbers of the suite's rows to `rows`."""
    part = request.part
    suite, entries, missing = _missing(file)
    rows.update(range(1, len(entries) + 1))
    entries = [e for row, e in enumerate(entries, start=1) if request.only in (None, row)]
    if missing:  # a job's key is a hash of their content
        yield from (f"{_row(e, seed)}: not known yet" for seed in suite.all_seeds for e in entries)
        yield f"{suite.name}: what is cached can be told only after these downloads."
        yield from (f"Would download {name}" for name in missing)
        return
    plan = make_plan(file, request.limit)
    store, states = store_for(request.out, suite.name), []
    labels = {key: f"{each.label}: " for each in plan.board.variants for key in each.jobs}
    for each in job_states(plan, ShardStore(store.folder / "shards"), request.shard_size, part):
        if request.only not in (None, each.job.row):
            continue
        states.append(_state(each, store))
        yield f"{labels.get(each.job.key, '')}{_row(each.job.entry, each.job.seed)}: {states[-1]}"
    yield from plan.left_out
    cached = states.count("cached")
    yield f"{suite.name}: {len(states) - cached} to run, {cached} cached. Nothing to download."


def _row(entry: MethodEntry, seed: int) -> str:
    return f"{row_name(entry.method.kind, entry.params(defaults=False))}, seed {seed}"


def _state(state: JobState, store: RecordStore) -> str:
    if store.reusable(state.job.key):
        return "cached"
    if not state.own:
        return "for other parts"
    if len(state.pieces) == 1:
        return "to run"
    done = covered(state.shard_store.load(state.job.key))
    left = sum(not done.issuperset(piece) for piece in state.own)
    return f"to run {left} of its {len(state.pieces)} shards"
