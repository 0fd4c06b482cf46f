"""From a suite to its jobs. Whatever can be found wrong without doing the work is found here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from harness.cache import digest
from harness.data import Split, Splits
from harness.declared import nested
from harness.errors import InputError, located
from harness.features import Step
from harness.logs import check_labels, labels_of, read_log
from harness.method import Method, Task
from harness.networks import Network, Training
from harness.plugins import source_digest
from harness.records import Board, Role, Tested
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
            test = _choose(whole, suite.examples, limit)
        with located("dataset"):
            data = replace(whole, test=suite.dataset.decoded(test))
        with located("threat_model"):
            suite.threat_model.check(data, bool(suite.features))
        steps = []
        for position, step in enumerate(suite.features):
            with located("features", position):
                steps.append((step, step.identity()))

        columns = [column for split in (data.train, data.test) for column in vars(split).values()]
        data_digest = digest(len(data.class_names), *columns)
        jobs: dict[str, Job] = {}  # by method and seed, so that a row listed twice runs once
        for entry in entries:
            with located("methods", entry.position):
                for job in _jobs(entry, suite, steps, [data_digest, _check(entry, data)]):
                    if jobs.setdefault(digest(job.method.config(), job.seed), job).key != job.key:
                        message = "this row is listed twice, with different audits. Keep one."
                        raise InputError(message)

    tested = Tested.on(data.test.labels(), suite.alpha)
    board = Board(
        name=suite.name,
        description=suite.description,
        notes=[*suite.notes, *file.changes()],
        dataset=data.title,
        features=[step.describe() for step in suite.features],
        class_names=data.class_names,
        n_train=len(data.train),
        n_available=len(whole.test),
        threat=suite.threat_model.describe(),
        references=suite.threat_model.references(data.title),
        seeds=_seeds(suite),
        jobs=[job.key for job in jobs.values()],
        **tested.model_dump(),
    )
    return Plan(file, suite, data, data_digest, steps, list(jobs.values()), board)


def _seeds(suite: Suite) -> list[int]:
    return list(dict.fromkeys(suite.seeds or [suite.seed]))


def _jobs(entry: Entry, suite: Suite, steps: list[tuple[Step, str]], inputs: object) -> list[Job]:
    """`inputs` identifies the data and the weights."""
    method, threat, uses = entry.method, suite.threat_model, _uses(entry.method)
    applied = [] if "raw_inputs" in uses else steps
    uses = uses.union(*(step.uses for step, _ in applied))
    uses |= {"outside_data"} if suite.dataset.outside_data else set()
    source = source_digest(*nested(Method, method), *nested(Training, method))
    terms = [threat.identity(), source_digest(threat), suite.alpha, entry.audit.model_dump()]
    given = [inputs, sorted(uses), *(identity for _, identity in applied)]
    key = partial(digest, terms, given, method.config(), source)
    role = _role(method, threat)
    return [Job(key(seed), method, source, seed, entry.audit, role, uses) for seed in _seeds(suite)]


def _choose(data: Splits, examples: Examples, limit: int | None) -> Split:
    test = data.test
    if examples.log:
        with located("log"):
            logged = labels_of(read_log(examples.log))
            check_labels(logged, examples.log, test.labels(), data.title)
        test = test[torch.isin(test.index, torch.tensor(list(logged)))]
    test = test[test.index % examples.every == 0][: examples.first]
    if not len(test):
        raise InputError("no test example is left. Make 'every' smaller.", "every")
    kept = np.random.default_rng(LIMIT_SEED).permutation(len(test))[:limit]
    return test[torch.from_numpy(np.sort(kept))]


def _uses(method: Method) -> frozenset[str]:
    declared = (part.declaration.uses for part in nested(Method, method))
    return frozenset[str]().union(*declared, *(part.uses for part in nested(Network, method)))


def _role(method: Method, threat: ThreatModel) -> Role:
    if isinstance(threat, method.declaration.certifies):
        return "certifies"
    return "defends" if isinstance(threat, method.declaration.defends) else "baseline"


def _check(entry: Entry, data: Splits) -> list[str]:
    """Refuses a method that cannot run. Gives the fingerprints of its networks."""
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

    @contextmanager
    def refusal(key: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a plugin's code
            # A complaint that starts with a parameter's name is shown at that parameter's line.
            at = where(entry.chosen, key or str(error).partition(" ")[0])
            raise InputError(f"{method.kind} cannot run on {data.title}: {error}", *at) from error

    fingerprints = []
    for key, value in method:
        networks = nested(Network, value)
        denoisers = [id(network.denoiser) for network in networks]
        with refusal(key):
            fingerprints += [n.examine(task) for n in networks if id(n) not in denoisers]
    with refusal():
        method.check(task)
    return fingerprints
