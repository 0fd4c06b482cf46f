"""Tracks one job through its tasks: the fit, its shards in any order, and the verdict."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from harness.contracts.kinds import find_parts
from harness.contracts.method import Method
from harness.running.shards import ShardStore, covered, from_same_fit, joined
from harness.running.tasks import Finish, Fit, Outcome, RunShard, RunWhole, WorkerTask
from harness.suite.plan import Job, Plan

MAX_CRASHES = 3  # worker crashes on one task, before the job is marked as failed
OTHER_MODEL = (
    "Its workers did not fit the same model. Run it again, with one worker if its fit depends on "
    "the hardware, or let it save its weights with train.checkpoint."
)


@dataclass(eq=False)
class JobState:
    job: Job
    pieces: list[range]  # of the test examples; a single one is the whole job
    own: list[range]  # the pieces assigned to this run by --shard
    shard_store: ShardStore
    ready: deque[WorkerTask] = field(default_factory=deque)
    running: int = 0
    seconds: float = 0  # of workers' time, in this run
    shards: list[Outcome] = field(default_factory=list)
    fit: Outcome = field(default_factory=Outcome)  # whose model all shards must have
    crashes: Counter[WorkerTask] = field(default_factory=Counter)
    ended: bool = False  # it has a record, or other runs will finish it

    def begin(self) -> None:
        if len(self.pieces) == 1:
            self.ready.extend(RunWhole() for _ in self.own)
        else:
            self.shards = self.shard_store.load(self.job.key)
            self.fit = self.shards[0] if self.shards else self.fit
            if self._missing(self.own) or not self._missing(self.pieces):
                self.ready.append(Fit())
        self.ended = not self.ready

    def take(self) -> WorkerTask:
        self.running += 1
        return self.ready.popleft()

    def lost(self, task: WorkerTask) -> Outcome | None:
        """Requeues a task whose worker died. Returns the job's outcome if it now gives up."""
        self.crashes[task] += 1
        if self.crashes[task] == MAX_CRASHES:
            cause = (
                f"Its worker died {MAX_CRASHES} times: out of memory, or a crash in native code."
            )
            return self.done(task, Outcome.failure(cause))
        self.running -= 1
        self.ready.appendleft(task)
        return None

    def done(self, task: WorkerTask, outcome: Outcome) -> Outcome | None:
        """Records a finished task. Returns the job's outcome if this task ends the job."""
        self.running -= 1
        finished_shard = isinstance(task, RunShard) and not outcome.verdict
        if finished_shard and not from_same_fit([outcome], self.fit):
            outcome = Outcome.failure(OTHER_MODEL)
        if outcome.verdict:
            whole = self._with_totals(outcome)
            self._end()
            return whole
        if isinstance(task, Fit):
            self.fit, self.shards = outcome, from_same_fit(self.shards, outcome)
            self.ready.extend(map(RunShard, self._missing(self.own)))
        else:
            self.shard_store.save(self.job.key, outcome)
        self.shards.append(outcome)
        if not (self.ready or self.running):
            self._gather()
        return None

    def _gather(self) -> None:
        if self._missing(self.pieces):  # other runs may have stored them meanwhile
            self.shards = from_same_fit(self.shard_store.load(self.job.key), self.fit)
        if self._missing(self.pieces):
            self._end()
        else:
            self.ready.append(Finish(joined(self.shards)))

    def _missing(self, pieces: list[range]) -> list[range]:
        done = covered(self.shards)
        return [piece for piece in pieces if not done.issuperset(piece)]

    def _with_totals(self, last: Outcome) -> Outcome:
        parts = [*self.shards, last]
        names = dict.fromkeys(name for part in parts for name in part.machine)
        machine = {
            name: "; ".join(sorted({part.machine[name] for part in parts if part.machine}))
            for name in names
        }
        read = {name: state for part in reversed(parts) for name, state in part.read.items()}
        seconds = sum(part.seconds for part in parts)
        return replace(last, seconds=seconds, machine=machine, read=read)

    def _end(self) -> None:
        self.ended, self.shards = True, []
        self.ready.clear()


def job_states(
    plan: Plan, shard_store: ShardStore, shard_size: int | None, part: tuple[int, int]
) -> Iterator[JobState]:
    """Splits the jobs into pieces. Finished ones count too, so all parts split them alike."""
    turns = count()
    for job in plan.jobs:
        size = shard_size or min(m.examples_per_shard for m in find_parts(Method, job.entry.method))
        pieces = plan.suite.threat_model.evaluation.shards(job.n_test, max(size, 1))
        own = [piece for piece in pieces if (next(turns) - part[0]) % part[1] == 0]
        yield JobState(job, pieces, own, shard_store)
