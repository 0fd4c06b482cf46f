"""Turns a suite into jobs, and finds every error that can be found before running them."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from harness.audit.uses import fitted_elsewhere, reads_cells
from harness.contracts.kinds import code_of, find_parts, modules_run, paths_in
from harness.data import Dataset, Splits
from harness.data.dataset import data_dir
from harness.errors import InputError, NotApplicableError, located, not_applicable
from harness.features import Step
from harness.features.pipeline import Pipeline
from harness.results.records import Board, Role, Tested, Variant
from harness.results.references import references
from harness.suite.entries import MethodEntry, Suite, check_size, read_suite
from harness.suite.file import SuiteFile
from harness.suite.readers import readers_of
from harness.suite.source import Source
from harness.suite.validation import (
    check_attacks,
    check_data,
    check_inputs,
    check_method,
    method_uses,
)
from harness.utils.cache import digest
from harness.utils.code_hash import code_hash, modules_of, users_files
from harness.utils.reads import Read, changed, note_read, recording_reads

MOST_NOTES = 10  # about the data of a sweep
RUNS_EVERY_JOB = frozenset({"harness.running.tasks", "harness.audit.summary"})


@dataclass(frozen=True)
class Job:
    key: str  # a hash of everything that the result depends on
    entry: MethodEntry
    row: int  # the entry's number among the suite's, from 1
    source: Source
    data_digest: str
    n_test: int
    train_bytes: int  # of the inputs, before any feature step
    code: str  # a hash of the method's code, and of the versions of its libraries
    seed: int
    role: Role
    uses: frozenset[str]  # by the method, its features, its data or its selection
    with_fewer_attacks: tuple[str, ...]  # the keys that it has with the first 0, 1, ... attacks


@dataclass(frozen=True)
class Plan:
    file: SuiteFile
    suite: Suite
    steps: list[tuple[Step, str]]  # that run before any job, each with its identity
    jobs: list[Job]  # grouped by data set
    board: Board
    left_out: list[str]  # notes on the methods that suit only some of the data sets
    read: Read  # the user's data, models and code, as the jobs' keys have them

    def check_unchanged(self) -> None:
        for name in changed(self.read)[:1]:
            raise InputError(
                f"{name} changed during the run, so nothing was kept since then. Run it again."
            )


def make_plans(file: SuiteFile, limit: int | None = None) -> tuple[list[Plan], dict[str, str]]:
    """A plan for each threat model that applies, and for each of the others, why it does not."""
    plans, reasons, errors = [], {}, []
    for each in file.by_threat():
        try:
            plans.append(make_plan(each, limit))
        except InputError as error:
            if not isinstance(error.__cause__, NotApplicableError):
                raise
            reasons[each.content["threat_model"]["kind"]] = str(error.__cause__)
            errors.append(error)
    if not plans:
        raise errors[0]
    return plans, reasons


def make_plan(file: SuiteFile, limit: int | None = None) -> Plan:
    with file.blamed(), recording_reads() as inputs:
        suite, written, entries = read_suite(file)
        _check_present(suite, [entry.dataset for entry in written])
        datasets = [variant for entry in written for variant in entry.variants()]
        check_size(len(datasets) * len(entries) * len(suite.all_seeds))
        planner = Planner(suite, entries)
        readers = readers_of([c.method for e in entries for c in e.candidates[suite.all_seeds[0]]])
        limit = min(filter(None, [limit, suite.examples.sample]), default=None)
        for entry in {digest(e.dataset.config()): e for e in datasets}.values():
            terms = suite.examples, limit, suite.threat_model, suite.stored
            planner.add(Source(entry, *terms, readers=readers))
        skipped = planner.left_out(file.one_of_several)
        left_out = list(dict.fromkeys([*planner.notes[:MOST_NOTES], *skipped]))
        parts = [suite.threat_model, suite.features, suite.attacks, *map(_parts, entries)]
        for path in users_files(*modules_run([parts, [each.dataset for each in datasets]])):
            note_read(path)

    variants, threat = planner.variants, suite.threat_model
    rules = [
        entry.select for entry in entries if entry.select and threat.traits.changes_training_data
    ]
    searches = dict.fromkeys(rule.under_attack(threat) for rule in rules)
    credit = suite.stored.header.credit if suite.stored else ""
    board = Board(
        name=suite.name,
        description=suite.description,
        demonstration=suite.demonstration,
        published_as=skipped,
        notes=[
            *suite.notes,
            *filter(None, [suite.obtain, credit]),
            *searches,
            *left_out,
            *file.changes(),
        ],
        features=[step.describe() for step in suite.features],
        threat=threat.describe(),
        floor=suite.floor,
        references=references(threat.kind, variants[0].dataset) if len(variants) == 1 else [],
        seeds=suite.all_seeds,
        jobs=list(planner.jobs),
        variants=_mark_swept_keys(variants) if len(variants) > 1 else [],
        **variants[0].model_dump(exclude={"config", "swept", "jobs", "n"}),
        **planner.tested[0].model_dump(),
    )
    steps = planner.steps[: suite.n_extracted]
    return Plan(file, suite, steps, list(planner.jobs.values()), board, left_out, inputs.read)


def _check_present(suite: Suite, datasets: list[Dataset]) -> None:
    needed = paths_in([datasets, suite.threat_model]) if suite.obtain and not suite.stored else []
    for path in (path for path in needed if not path.exists()):
        folder = f"is {data_dir()}" if data_dir() else "is not set"
        message = f"{path.name} is missing. {suite.obtain} Here, HARNESS_DATA_DIR {folder}."
        raise InputError(message, "dataset")


class Planner:
    """Builds the jobs, one data set at a time."""

    def __init__(self, suite: Suite, entries: list[MethodEntry]) -> None:
        self.suite, self.entries = suite, entries
        keys, free = suite.threat_model.config(), suite.threat_model.traits.only_summarised
        self.terms = [{key: value for key, value in keys.items() if key not in free}, suite.alpha]
        self.codes = [code_of(_parts(entry)) for entry in entries]
        self.rows = {id(entry): number for number, entry in enumerate(entries, start=1)}
        self.notes: list[str] = []  # about the data
        self.jobs: dict[str, Job] = {}
        self.variants: list[Variant] = []
        self.tested: list[Tested] = []
        self.errors: list[list[InputError]] = [[] for _ in entries]

    @cached_property
    def steps(self) -> list[tuple[Step, str]]:
        steps = []
        for position, step in enumerate(self.suite.features):
            with located("features", position):
                steps.append((step, step.identity()))
        return steps

    def add(self, source: Source) -> None:
        suite = self.suite
        loaded = source.load(suite.all_seeds[0])
        data = loaded.data
        self.notes += loaded.notes
        if source.readers.numbers:
            check_inputs(suite, data)
        with located("threat_model"), not_applicable():
            check_data(suite, data)
        check_attacks(suite, data)
        accepted = []
        for entry, code, errors in zip(self.entries, self.codes, self.errors, strict=True):
            takes_raw = any("raw_inputs" in method_uses(entry, seed) for seed in suite.all_seeds)
            given = source.raw.load(suite.all_seeds[0]).data if takes_raw else data
            if reads_cells(entry.method):
                with located(*source.entry.at):
                    given = source.raw.load(suite.all_seeds[0]).for_fitted
            try:
                with located("methods", entry.position):
                    accepted.append((entry, code, given, check_method(entry, suite, given)))
            except InputError as error:
                errors.append(error)

        jobs: dict[str, Job] = {}  # by row and seed, so that a row listed twice runs once
        for seed in suite.all_seeds:
            for entry, code, given, weights in accepted:
                row = digest(entry.method.kind, entry.params(), seed)
                job = self._job(row, entry, source, given, code, weights[seed], seed)
                if jobs.setdefault(row, job).key != job.key:
                    message = "this row is listed twice, with different audits. Keep one."
                    raise InputError(message, "methods", entry.position)
        self.jobs |= {job.key: job for job in jobs.values()}
        self.tested.append(Tested.on(data.test.labels(), suite.alpha))
        self.variants.append(
            Variant(
                config=source.entry.dataset.config(),
                swept=[],
                dataset=data.title,
                class_names=data.class_names,
                n_train=len(data.train),
                n=len(data.test),
                n_available=loaded.n_available,
                jobs=[job.key for job in jobs.values()],
            )
        )

    def left_out(self, other_threats: bool) -> dict[str, str]:
        """Notes on the methods that are skipped for some data sets, each with its public form.

        Raises if one suits none of them, unless it may run under the suite's `other_threats`.
        """
        unsuited = [errors[0] for errors in self.errors if len(errors) == len(self.variants)]
        if not self.jobs:
            with not_applicable():
                raise unsuited[0] if unsuited else InputError("no method is listed under it.")
        if unsuited and not other_threats:
            raise unsuited[0]
        return {
            f"Left out: {error}": f"Left out: {entry.method.kind} cannot run on all of the data."
            for entry, errors in zip(self.entries, self.errors, strict=True)
            for error in errors
        }

    def _job(
        self,
        row: str,
        entry: MethodEntry,
        source: Source,
        splits: Splits,
        code: str,
        weights: list[str],
        seed: int,
    ) -> Job:
        uses = method_uses(entry, seed)
        skips_features = "raw_inputs" in uses or reads_cells(entry.method)
        applied = [] if skips_features else self.steps
        if splits.maybe_seen and fitted_elsewhere(entry.method):
            uses |= {"test_rows"}
        uses = uses.union(*(step.uses for step, _ in applied))
        uses |= entry.select.uses if entry.select else set()
        outside = any(part.outside_data for part in find_parts(Dataset, source.entry.dataset))
        uses |= {"outside_data"} if outside else set()
        if not splits.validation or self.suite.threat_model.traits.changes_training_data:
            uses -= {"validation_data"}  # no replay could change what was learned from them
        data = source.identity(seed)
        given = [
            data,
            splits.unseen and fitted_elsewhere(entry.method),
            splits.class_names,  # a model may match them with its own
            [candidate.method.config() for candidate in entry.candidates[seed]],
            splits.cells and splits.cells.digest,
            weights,
            sorted(uses),
            bool(self.steps),
            *(identity for _, identity in applied),
            source.stored and source.stored.header.source,  # of its raw inputs
        ]
        threat = self.suite.threat_model
        other_code = [
            code_of([threat, source.entry.dataset, [step for step, _ in applied]]),
            code_hash(
                RUNS_EVERY_JOB | modules_of([Pipeline] if threat.traits.replays_features else [])
            ),
        ]
        keys = [digest(self.terms, entry.audit.model_dump(), given, row, code, other_code)]
        for attack in self.suite.attacks:
            keys.append(digest(keys[-1], attack.config(), code_of(attack)))
        role = threat.role_of(entry.method)
        sizes = len(splits.test), splits.train.x.nbytes
        return Job(
            keys.pop(),
            entry,
            self.rows[id(entry)],
            source.raw if skips_features else source,
            data,
            *sizes,
            code,
            seed,
            role,
            uses,
            tuple(keys),
        )


def _mark_swept_keys(variants: list[Variant]) -> list[Variant]:
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for variant in variants:
        for key, value in variant.config.items():
            values[variant.dataset, key].add(json.dumps(value))
    for variant in variants:
        variant.swept = [key for key in variant.config if len(values[variant.dataset, key]) > 1]
    return variants


def _parts(entry: MethodEntry) -> list[object]:
    """A row's methods, with their networks and training, and its selection rule."""
    return [[c.method for some in entry.candidates.values() for c in some], entry.select]
