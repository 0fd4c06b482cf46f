"""From a suite to its jobs. Whatever can be found wrong without doing the work is found here."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from harness.cache import digest
from harness.data import Split, Splits
from harness.errors import InputError, located
from harness.features import Step
from harness.method import Method, Task, nested_methods
from harness.plugins import source_digest
from harness.records import Board, Role
from harness.suite import Entry, Examples, Suite, read_suite, where
from harness.suite_file import SuiteFile
from harness.threat import AuditLimits, ThreatModel

LIMIT_SEED = 0  # fixed, so that a limit keeps the same examples in every run and for every seed


@dataclass(frozen=True)
class Job:
    key: str  # a hash of all that decides the result
    method: Method
    source: str  # a hash of the method's code
    seed: int
    audit: AuditLimits
    role: Role
    uses: frozenset[str]


@dataclass(frozen=True)
class Plan:
    file: SuiteFile
    suite: Suite
    data: Splits  # with the chosen test examples only
    data_digest: str
    steps: list[tuple[Step, str]]  # each with its identity
    jobs: list[Job]
    board: Board


def make_plan(file: SuiteFile, limit: int | None = None) -> Plan:
    with file.blamed():
        suite, entries = read_suite(file)
        with located("dataset"):
            whole = suite.dataset.load()
        with located("examples"):
            data = replace(whole, test=_choose(whole.test, suite.examples, limit))
        for entry in entries:
            with located("methods", entry.position):
                _check(entry, data)
        steps = []
        for position, step in enumerate(suite.features):
            with located("features", position):
                steps.append((step, step.identity()))

    threat = suite.threat_model
    columns = [column for split in (data.train, data.test) for column in vars(split).values()]
    data_digest = digest(len(data.class_names), *columns)
    shared = [data_digest, threat.identity(), source_digest(threat), suite.alpha]
    seeds = list(dict.fromkeys(suite.seeds or [suite.seed]))
    jobs: dict[str, Job] = {}  # by method and seed, so that a row listed twice runs once
    for entry in entries:
        method, uses = entry.method, _uses(entry.method)
        applied = [] if "raw_inputs" in uses else steps
        uses = uses.union(*(step.uses for step, _ in applied))
        uses |= {"outside_data"} if suite.dataset.outside_data else set()
        given = [sorted(uses), *(identity for _, identity in applied)]
        source = source_digest(*nested_methods(method))
        for seed in seeds:
            key = digest(shared, given, method.config(), source, entry.audit.model_dump(), seed)
            job = Job(key, method, source, seed, entry.audit, _role(method, threat), uses)
            if jobs.setdefault(digest(method.config(), seed), job).key != key:
                with file.blamed():
                    message = "this row is listed twice, with different audits. Keep one."
                    raise InputError(message, "methods", entry.position)

    board = Board(
        name=suite.name,
        description=suite.description,
        notes=suite.notes,
        dataset=data.title,
        features=[step.describe() for step in suite.features],
        class_names=data.class_names,
        n_train=len(data.train),
        n=len(data.test),
        n_available=len(whole.test),
        alpha=suite.alpha,
        threat=threat.describe(),
        seeds=seeds,
        jobs=[job.key for job in jobs.values()],
    )
    return Plan(file, suite, data, data_digest, steps, list(jobs.values()), board)


def _choose(test: Split, examples: Examples, limit: int | None) -> Split:
    test = test[test.index % examples.every == 0][: examples.first]
    if not len(test):
        raise InputError("no test example is left. Make 'every' smaller.", "every")
    kept = np.random.default_rng(LIMIT_SEED).permutation(len(test))[:limit]
    return test[torch.from_numpy(np.sort(kept))]


def _uses(method: Method) -> frozenset[str]:
    return frozenset(use for part in nested_methods(method) for use in part.declaration.uses)


def _role(method: Method, threat: ThreatModel) -> Role:
    if isinstance(threat, method.declaration.certifies):
        return "certifies"
    return "defends" if isinstance(threat, method.declaration.defends) else "baseline"


def _check(entry: Entry, data: Splits) -> None:
    method = entry.method
    if "group_labels" in _uses(method) and data.train.group is None:
        raise InputError(
            f"{method.kind} uses group labels, and {data.title} has none. "
            "Bring them as group_train and group_test in an `arrays` file."
        )
    task = Task(
        n_train=len(data.train),
        n_classes=len(data.class_names),
        raw_shape=tuple(data.train.x.shape[1:]),
    )
    try:
        method.check(task)
    except Exception as error:  # a plugin's code
        # A complaint that starts with a parameter's name is shown at that parameter's line.
        at = where(entry.chosen, str(error).partition(" ")[0])
        raise InputError(f"{method.kind} cannot run on {data.title}: {error}", *at) from error
