"""`harness verify`: checks a submission against its board's suite, without running its code."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from harness.audit.differences import differences
from harness.audit.summary import summarise
from harness.audit.verdict import decide
from harness.contracts.checks import Result
from harness.contracts.evaluation import AuditLimits
from harness.data import Splits
from harness.errors import InputError, first_line, suggest
from harness.leaderboard.merge import MANIFEST
from harness.leaderboard.site import build_site
from harness.leaderboard.verified import UNREAD
from harness.results.migration import detectable
from harness.results.records import FORMAT_VERSION, USES, Board, Record, Verdict
from harness.results.standings import rows_of
from harness.results.store import Results, open_results
from harness.submitting.submission import CODE, Manifest, as_submitted, attack_entries, suite_entry
from harness.suite.file import SuiteFile, bundled_boards, find_suite
from harness.suite.plan import Job, Plan, make_plan

MAX_BYTES = 50 * 2**20  # bytes in a submission
ROUNDING = 1e-6


@dataclass(frozen=True)
class Submission:
    folder: Path
    manifest: Manifest
    results: Results
    official: Plan

    @classmethod
    def open(cls, folder: Path, suite: str | None) -> "Submission":
        if any("\ud800" <= letter <= "\udfff" for letter in folder.name):  # undecodable bytes
            raise InputError(f"the name {folder.name!r} is not UTF-8, so no page can show it.")
        manifest = Manifest.read(folder)
        _check_files(folder)
        results, *others = open_results(folder)
        if others:
            raise InputError(f"{folder} holds several boards. Submit each by itself.")
        file = SuiteFile.read(find_suite(suite)) if suite else _bundled(results.board.name)
        return cls(folder, manifest, results, make_plan(file))

    @property
    def own_attacks(self) -> list[str]:
        """The kinds of the attacks that its suite added to the board's."""
        official = attack_entries(self.official)
        return [str(each.get("kind")) for each in self.manifest.attacks if each not in official]


def stored_faults(submission: Submission) -> list[str]:
    """What is wrong with the stored records. Raises InputError if they cannot be drawn."""
    if not (found := _board_faults(submission)):
        with TemporaryDirectory() as scratch:
            build_site([submission.results], Path(scratch))
        found = _row_faults(submission)
    records = submission.results.records
    if found and any(from_first_release(r) or r.format_version < FORMAT_VERSION for r in records):
        found.append("an earlier version of the harness made it. Run its suite and submit again.")
    return [f"stored records: {fault}" for fault in found]


def submission_warnings(folder: Path, suite: Path) -> list[str]:
    """What `verify` would refuse in a folder that was just made from `suite`, and other notes."""
    board = SuiteFile.read(suite)
    try:
        board = _bundled(board.content["name"])
    except InputError:
        while board.base and board.base.content.get("name") == board.content["name"]:
            board = board.base
    try:
        submission = Submission.open(folder, str(board.path))
        found = _board_faults(submission) or _row_faults(submission)
    except InputError as error:
        return [f"it could not be compared with the board's suite: {error}"]
    notes = [f"`harness verify` would refuse it: {fault}" for fault in found]
    results = submission.results
    notes += [
        f"{method} has several settings, so the board will badge them and rank none. Submit one "
        "that was chosen without the test set, or a 'search'."
        for method in sorted({r.method for r in results.records if r.key in results.grids})
    ]
    return notes + [
        f"the attack {kind} is not the board's: it is not packed, and will not be run again."
        for kind in submission.own_attacks
    ]


def from_first_release(record: Record) -> bool:
    """Whether it was made before audits had a seed and controls."""
    return "seed" not in record.audit


def no_audit_is_possible(record: Record, data: Splits) -> bool:
    """Only target labels can test a conditional bound. Without them, no row on the board is."""
    return record.verdict.basis == "conditional" and not data.labelled


def _board_faults(submission: Submission) -> list[str]:
    results, official = submission.results, submission.official
    ours, theirs = official.board.terms(), results.board.terms()
    if changed := [key for key in ours if ours[key] != theirs[key]]:
        return [f"its {key} differs from the board's: extend the board's suite." for key in changed]
    ours, theirs = _without_jobs(as_submitted(official.board)), _without_jobs(results.board)
    if changed := [key for key in ours if ours[key] != theirs[key]]:
        return [f"its board's {key} is not what the board's suite gives." for key in changed]
    listed = [key for keys in results.board.jobs_by_data for key in keys]
    if not listed or not listed == results.board.jobs == [record.key for record in results.records]:
        return ["some of its records are missing, repeated or misplaced."]
    if lacking := [a for a in attack_entries(official) if a not in submission.manifest.attacks]:
        return [f"its audit lacks the board's attack {lacking[0]['kind']}. Add it to 'attacks'."]
    if submission.own_attacks and not official.suite.threat_model.checks.allows_own_attacks:
        return [
            f"the attack {submission.own_attacks[0]} is not the board's, so its numbers cannot be "
            "recomputed. Take it out of 'attacks', and propose it for the board's suite."
        ]
    return []


def _row_faults(submission: Submission) -> list[str]:
    results, official = submission.results, submission.official
    found = []
    jobs = {job.key: job for job in official.jobs}
    for own, section in zip(official.board.jobs_by_data, results.by_dataset(), strict=True):
        by_seed = {jobs[key].seed: jobs[key] for key in own}
        for row in rows_of(section):
            name = row.label
            if Counter(record.seed for record in row.records) != Counter(by_seed.keys()):
                found.append(f"{name}: it needs one record for each of the board's seeds.")
            elif any(declared(record) != declared(row.first) for record in row.records):
                found.append(f"{name}: its seeds declare different things.")
            else:
                for record in row.records:
                    wrong = _record_faults(submission, record, by_seed[record.seed or 0])
                    found += [f"{name}: {fault}" for fault in wrong]
    return list(dict.fromkeys(found))


def declared(record: Record) -> dict[str, Any]:
    """The fields of a record that describe its method."""
    stated = {"method", "params", "written", "about", "citation", "role", "claims", "uses"}
    return record.model_dump(include=stated) | {"searched": record.selection is not None}


def _without_jobs(board: Board) -> dict[str, Any]:
    unchecked: dict[str, Any] = dict.fromkeys(("jobs", "format_version", "floor"), True)
    return board.model_dump(exclude=unchecked | {"variants": {"__all__": {"jobs"}}})


def _record_faults(submission: Submission, record: Record, job: Job) -> Iterator[str]:
    """Checks one record against `job`, a job of the official suite on the same data and seed."""
    suite = submission.official.suite
    if record.verdict.status not in ("ok", "assumption_violated") or record.tested:
        yield f"its status is {record.verdict.status}."
        return
    entry = suite_entry(record.method, record.written, record.audit)
    if entry not in submission.manifest.methods or not USES.keys() >= set(record.uses):
        yield "its settings or badges are not those of its manifest."
    if record.provenance.get("data") != job.data_digest:
        yield "it was measured on other data."
    if record.audit.get("seed", AuditLimits().seed) != suite.audit.seed:
        yield f"its audit.seed is not the board's, {suite.audit.seed}."
    # The smallest audit among the official rows is the least that is accepted.
    for limit, wanted in suite.audit.model_dump(exclude={"seed"}).items():
        least = min(
            wanted, *(getattr(other.entry.audit, limit) for other in submission.official.jobs)
        )
        if record.audit.get(limit, 0) < least:
            yield f"its audit allows fewer {limit} than the board's {least:,}."
    table, data = submission.results.store.examples(record.key), job.source.load(job.seed).data
    if "label" in table and not _same_examples(table, data):
        yield "its examples or labels are not the board's."
        return
    threat = suite.threat_model
    try:
        found, exact = threat.checks(threat).recount(Result(record, table), data, suite.alpha)
        summary, verdict = summarise(threat, found, data), decide(threat, found)
    except Exception as error:  # a table that was edited can be wrong in any way
        yield f"its examples do not support it ({first_line(error)})."
        return
    shown = detectable(record, submission.results.board) is not None
    yield from _audit_faults(record, verdict, exact, shown, data)
    if record.format_version == 1:  # its utility is counted when it is opened
        summary.utility = record.summary.utility
    if record.format_version < 3:  # which had fewer figures
        stated = {figure.name for figure in record.summary.figures}
        summary.figures = [figure for figure in summary.figures if figure.name in stated]
    summary.reports = summary.reports if record.summary.reports else []
    for difference in differences(record.summary, summary, lambda _: ROUNDING)[:3]:
        yield f"{difference} by its own examples."


def _audit_faults(
    record: Record, again: Verdict, exact: bool, shown: bool, data: Splits
) -> Iterator[str]:
    """Holds the stated verdict to the one that its own numbers give."""
    stated, summary = record.verdict, record.summary
    certifies = stated.basis or any(point.certified is not None for point in summary.points)
    if again.status != stated.status:
        yield f"its examples do not support it (its status is not {stated.status})."
    elif no_audit_is_possible(record, data):
        said = stated.unaudited or from_first_release(record)
        if summary.n_audited or stated.detectable is not None or not said:
            yield "it says that it was audited, but the board has no target labels."
    elif certifies and (again.unaudited or not summary.n_audited):
        cause = again.unaudited or "No example was searched."
        yield f"it claims a certificate, and its audit could not have failed. {cause}"
    elif stated.detectable is not None and shown:
        # The audit's allowance for chance and rounding raises it, and is not always stored.
        least = math.inf if again.detectable is None else again.detectable
        most = least if exact else math.inf
        if not least * (1 - 1e-5) - 1e-5 <= stated.detectable <= most + 1e-5:
            yield f"its 'detectable' is {stated.detectable:.6g}, but its examples say {least:.6g}."


def _same_examples(table: pd.DataFrame, data: Splits) -> bool:
    stored = zip(table.get("index", []), table["label"], strict=False)
    return list(stored) == list(data.test.labels().items())


def _check_files(folder: Path) -> None:
    files = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    for path in files:
        place = path.relative_to(folder)
        allowed = {"records": (".json", ".parquet"), CODE: (".py",)}.get(place.parts[0], ())
        if path.is_symlink() or not (path.suffix in allowed or place.name in (MANIFEST, *UNREAD)):
            raise InputError(f"{path} does not belong in a submission. Remove it.")
    if (size := sum(path.stat().st_size for path in files)) > MAX_BYTES:
        raise InputError(f"{folder} holds {size >> 20} MiB, and the limit is {MAX_BYTES >> 20}.")


def _bundled(name: str) -> SuiteFile:
    if name not in (boards := bundled_boards()):
        hint = suggest(name, boards)
        raise InputError(f"no bundled suite is named '{name}'. Give --suite. {hint}")
    return SuiteFile.read(boards[name])
