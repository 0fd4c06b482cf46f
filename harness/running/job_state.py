"""One job's way through its tasks: a fit, its shards in any spec, and the conclusion."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from harness.audit.per_example.threat import RadiusThreat
from harness.contracts.kinds import nested
from harness.contracts.method import Method
from harness.running.shards import Shards, covered, joined, of_fit
from harness.running.tasks import Finish, Fit, Outcome, RunShard, RunWhole, Task
from harness.suite.plan import Job, Plan
from harness.utils.cache import Stored

MOST_DEATHS = 3  # of workers, over one task: it may be what kills them


@dataclass(eq=False)
class JobState:
    job: Job
    pieces: list[range]  # of the test examples; a single one is the whole job
    own: list[range]  # those that are this run's to do
    store: Shards
    ready: deque[Task] = field(default_factory=deque)
    under_way: int = 0
    seconds: float = 0  # of workers' time, in this run
    shards: list[Outcome] = field(default_factory=list)
    stored: Stored = field(default_factory=dict)
    deaths: Counter[Task] = field(default_factory=Counter)
    ended: bool = False  # in a record, or with the rest left to other runs

    def begin(self) -> None:
        if len(self.pieces) == 1:
            self.ready.extend([RunWhole()] * len(self.own))
        else:
            self.shards = self.store.load(self.job.key)
            self.stored = self.shards[0].stored if self.shards else {}
            if self._missing(self.own) or not self._missing(self.pieces):
                self.ready.append(Fit())
        self.ended = not self.ready

    def take(self) -> Task:
        self.under_way += 1
        return self.ready.popleft()

    def lost(self, task: Task) -> Outcome | None:
        """Its worker died. Gives the job's outcome, if that ends it."""
        self.deaths[task] += 1
        if self.deaths[task] == MOST_DEATHS:
            cause = (
                f"Its worker died {MOST_DEATHS} times: out of memory, or a crash in native code."
            )
            return self.done(task, Outcome(cause))
        self.under_way -= 1
        self.ready.appendleft(task)
        return None

    def done(self, task: Task, outcome: Outcome) -> Outcome | None:
        """Gives the job's outcome, if this task ends it."""
        self.under_way -= 1
        if isinstance(task, RunShard) and not outcome.failure and outcome.stored != self.stored:
            outcome = Outcome("Its workers did not get the same stored fit. Run it again.")
        if outcome.failure or outcome.measurement:
            whole = self._whole(outcome)
            self._end()
            return whole
        if isinstance(task, Fit):
            self.stored, self.shards = outcome.stored, of_fit(self.shards, outcome.stored)
            self.ready.extend(map(RunShard, self._missing(self.own)))
        else:
            self.store.save(self.job.key, outcome)
        self.shards.append(outcome)
        if not (self.ready or self.under_way):
            self._gather()
        return None

    def _gather(self) -> None:
        if self._missing(self.pieces):  # other runs may have stored them meanwhile
            self.shards = of_fit(self.store.load(self.job.key), self.stored)
        if self._missing(self.pieces):
            self._end()
        else:
            self.ready.append(Finish(joined(self.shards)))

    def _missing(self, pieces: list[range]) -> list[range]:
        done = covered(self.shards)
        return [piece for piece in pieces if not done.issuperset(piece)]

    def _whole(self, last: Outcome) -> Outcome:
        parts = [*self.shards, last]
        names = dict.fromkeys(name for part in parts for name in part.machine)
        machine = {
            name: "; ".join(sorted({part.machine[name] for part in parts if part.machine}))
            for name in names
        }
        return replace(last, seconds=sum(part.seconds for part in parts), machine=machine)

    def _end(self) -> None:
        self.ended, self.shards = True, []
        self.ready.clear()


def job_states(
    plan: Plan, store: Shards, shard_size: int | None, part: tuple[int, int]
) -> Iterator[JobState]:
    """Pieces are dealt out in turn, finished or not: runs that start apart must deal alike."""
    turns = count()
    for job in plan.jobs:
        size = job.n_test
        if isinstance(plan.suite.threat_model, RadiusThreat):
            size = shard_size or min(m.examples_per_shard for m in nested(Method, job.entry.method))
        starts = range(0, max(job.n_test, 1), max(size, 1))
        pieces = [range(start, min(start + size, job.n_test)) for start in starts]
        own = [piece for piece in pieces if (next(turns) - part[0]) % part[1] == 0]
        yield JobState(job, pieces, own, store)
