"""`harness verify --recompute`: this runs the submission's code, with the user's rights."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from harness.errors import InputError
from harness.leaderboard.standings import standings
from harness.leaderboard.verified import seal
from harness.results.records import Record
from harness.running.runner import PlanRunner
from harness.submitting.agreement import differences, overclaim
from harness.submitting.submission import CODE, sha256
from harness.submitting.verification import Submission, declared
from harness.suite.plan import Job, make_plan
from harness.utils.cache import digest_files
from harness.utils.progress import track

SAME_HARDWARE = 1e-3
OTHER_HARDWARE = 0.03, 0.1  # tolerance: absolute up to 1, and relative above
AUDITED = 4  # examples of the sample that are attacked again
JOBS = 3  # recomputed per row, out of its seeds and data sets


def recomputed_faults(
    submission: Submission, weights: Path | None, sample: int, device: torch.device
) -> list[str]:
    results = submission.results
    # Seeded by the submission's whole content, so that an author cannot edit around the sample.
    stream = random.Random(seal(submission.folder))
    with TemporaryDirectory() as scratch:
        runner = _runner(submission, weights, Path(scratch), device)
        if runner.plan.board.terms() != submission.official.board.terms():
            return ["its code changes the board's terms."]
        jobs = {job.key: job for job in runner.plan.jobs}
        rows: dict[str, list[tuple[Record, Job | None]]] = {}
        for own, section in zip(runner.plan.board.jobs_by_data, results.by_dataset(), strict=True):
            planned = {
                _job_id(jobs[k].entry.method.kind, jobs[k].entry.params(), jobs[k].seed): jobs[k]
                for k in own
            }
            for row in standings(section):
                pairs = ((r, planned.get(_job_id(r.method, r.params, r.seed))) for r in row.records)
                rows.setdefault(row.identity, []).extend(pairs)
        chosen = [pair for row in rows.values() for pair in stream.sample(row, min(JOBS, len(row)))]
        return [
            f"{record.method}: {fault}."
            for record, job in track(chosen, "recompute")
            for fault in _job_faults(submission, runner, record, job, sample, stream)
        ]


def _job_id(kind: str, params: object, seed: int | None) -> str:
    return json.dumps([kind, params, seed], sort_keys=True)


def _runner(
    submission: Submission, weights: Path | None, scratch: Path, device: torch.device
) -> PlanRunner:
    """Plans the board's own suite, with the submission's methods in place of its own."""
    manifest, official = submission.manifest, submission.official
    for name, expected in manifest.weights.items():
        if not (weights and (weights / name).is_file()):
            raise InputError(f"it needs {name}. Get it from its author, and give --weights FOLDER.")
        shutil.copyfile(weights / name, scratch / name)
        if sha256(scratch / name) != expected:
            raise InputError(
                f"{weights / name} is not the file that was submitted: its SHA-256 differs."
            )

    def with_paths(value: object) -> object:
        if isinstance(value, dict):
            return {key: with_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(with_paths, value))
        return (
            str(scratch / value) if isinstance(value, str) and value in manifest.weights else value
        )

    # Copies, so that running them leaves nothing in the folder. The board's own are loaded already.
    loaded = [_plugin_hash(path) for path in official.suite.plugins]
    packed = (submission.folder / CODE / name for name in manifest.plugins)
    own = [str(scratch / CODE / path.name) for path in packed if _plugin_hash(path) not in loaded]
    if (submission.folder / CODE).is_dir():
        shutil.copytree(submission.folder / CODE, scratch / CODE)
    content = official.file.content | {"methods": with_paths(manifest.methods)}
    content["plugins"] = [*official.file.content.get("plugins", []), *own]
    return PlanRunner(make_plan(replace(official.file, content=content)), device)


def _plugin_hash(plugin: Path) -> str:
    return digest_files(path for path in (plugin, *plugin.rglob("*.py")) if path.is_file())


def _job_faults(
    submission: Submission,
    runner: PlanRunner,
    record: Record,
    job: Job | None,
    sample: int,
    stream: random.Random,
) -> list[str]:
    if job is None:
        return ["its parameters or weights are not those of its manifest"]
    claimed, data = submission.results.store.examples(record.key), runner.data(job)
    by_example = "certified_radius" in claimed
    rows = sorted(stream.sample(range(len(data.test)), min(sample, len(data.test))))
    if by_example:
        data = replace(data, test=data.test[torch.tensor(rows)])
        examples = min(AUDITED, job.entry.audit.examples)
        audit = job.entry.audit.model_copy(update={"examples": examples})
        job = replace(job, entry=replace(job.entry, audit=audit))
    again, table = runner.execute(job, data)
    if table is None or again.verdict.status == "refuted":
        return [f"run again, it is {again.verdict.status}: {again.verdict.message.rstrip('.')}"]
    if changed := [k for k, v in declared(again).items() if declared(record)[k] != v]:
        return [f"its code gives another '{changed[0]}' than its record does"]
    if again.verdict.basis != record.verdict.basis:
        return [f"its certificate is {again.verdict.basis}, not {record.verdict.basis}"]
    same = all(again.provenance[k] == record.provenance.get(k) for k in ("hardware", "torch"))
    if by_example:
        sampled = record.verdict.basis == "probabilistic"
        return list(filter(None, [overclaim(claimed.iloc[rows], table, same, sampled)]))

    def tolerance(value: float) -> float:
        if same:
            return SAME_HARDWARE * max(abs(value), 1)
        return OTHER_HARDWARE[0] if abs(value) <= 1 else OTHER_HARDWARE[1] * abs(value)

    # Reports are compared only on the same hardware: one example can change their counts.
    found = differences(record.summary, again.summary, tolerance, reports=same)[:3]
    return [f"{difference} when run again" for difference in found]
