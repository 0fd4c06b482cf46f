"""Assigns tasks to workers, whether in this process, on this machine or on a cluster."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError
from harness.running.job_state import MAX_CRASHES, JobState
from harness.running.runner import PlanRunner
from harness.running.tasks import Outcome, RunShard, RunWhole, WorkerTask
from harness.running.worker import Message, Worker, WorkerLostError
from harness.suite.plan import Job
from harness.utils.progress import console, counter


@dataclass(eq=False)
class WorkerSlot:
    """A worker and its current task. A worker that dies is restarted in the same slot."""

    worker: Worker
    future: Future[Any] | None  # of its start, or of its task
    task: WorkerTask | None = None
    since: float = 0
    state: JobState | None = None  # the job whose model it has fitted
    data: object = None  # the data that it was last sent
    failed_starts: int = 0


class Schedule:
    def __init__(
        self, runner: PlanRunner, job_states: Sequence[JobState], time_limit: float | None
    ) -> None:
        self.runner, self.time_limit = runner, time_limit or math.inf
        self.waiting, self.open = deque(job_states), list[JobState]()
        self.slots: list[WorkerSlot] = []

    def run(self, workers: Sequence[Worker]) -> Generator[tuple[Job, Outcome], None, None]:
        """Runs all the jobs, and yields each with its outcome as it ends."""
        try:
            with counter("shards", sum(len(each.own) for each in self.waiting)) as advance:
                for worker in workers:
                    self.slots.append(WorkerSlot(worker, worker.start()))
                while self._has_work():
                    yield from self._step(advance)
        finally:
            for slot in self.slots:
                slot.worker.stop()

    def _step(self, advance: Callable[[], None]) -> Iterator[tuple[Job, Outcome]]:
        for slot in self.slots:
            if slot.future is None and (state := self._next_for(slot)):
                self._submit(slot, state)
        # Wait briefly, so that Ctrl-C works on every system.
        futures = [slot.future for slot in self.slots if slot.future]
        wait(futures, min(self.time_limit, 0.25), FIRST_COMPLETED)
        for slot in self.slots:
            if not (slot.future and slot.future.done()):
                continue
            if isinstance(slot.task, RunShard | RunWhole):
                advance()
            state = slot.state
            if (outcome := self._collect(slot)) and state:
                yield state.job, outcome
        for state in self.open:
            if not state.ended and self._spent(state) > self.time_limit:
                cause = f"It ran past the time limit of {self.time_limit:g} s."
                if outcome := state.done(RunWhole(), Outcome.failure(cause)):
                    yield state.job, outcome
        for slot in self.slots:
            if slot.task and slot.state and slot.state.ended:  # its job has already ended
                self._restart(slot)

    def _has_work(self) -> bool:
        self.open = [state for state in self.open if not state.ended]
        return bool(self.open or self.waiting)

    def _next_for(self, slot: WorkerSlot) -> JobState | None:
        """Picks a worker's next job. Joining another worker's comes last, as it costs a fit."""
        if slot.state and slot.state.ready:
            return slot.state
        held = [other.state for other in self.slots]
        if orphan := next((each for each in self.open if each.ready and each not in held), None):
            return orphan
        while self.waiting:
            (new := self.waiting.popleft()).begin()
            if not new.ended:
                self.open.append(new)
                return new
        longest = max(self.open, key=lambda each: len(each.ready), default=None)
        # Leave a last task to an idle worker that has already fitted the model.
        holder = any(s.state is longest and s.future is None for s in self.slots)
        return longest if longest and len(longest.ready) > holder else None

    def _submit(self, slot: WorkerSlot, state: JobState) -> None:
        spec = data = None
        if slot.state is not state:
            spec, own = self.runner.spec(state.job), self.runner.data(state.job)
            data, slot.data = None if own is slot.data else own, own
        slot.state, slot.task, slot.since = state, state.take(), time.monotonic()
        slot.future = slot.worker.submit(Message(slot.task, spec, data, state.fit.stored))

    def _collect(self, slot: WorkerSlot) -> Outcome | None:
        future, task, state = slot.future, slot.task, slot.state
        assert future
        slot.future = slot.task = None
        try:
            outcome = slot.worker.result(future)
        except WorkerLostError as error:
            slot.failed_starts += task is None
            if slot.failed_starts == MAX_CRASHES:
                raise InputError(f"a worker could not be started ({error}).") from error
            during = f" in {state.job.entry.method.kind}" if task and state else ""
            console.print(f"A worker died{during} ({error})")
            self._restart(slot)
            return state.lost(task) if task and state and not state.ended else None
        slot.failed_starts = 0
        if not (task and state) or state.ended:
            return None
        self.runner.plan.check_unchanged()
        state.seconds += outcome.seconds
        return state.done(task, outcome)

    def _spent(self, state: JobState) -> float:
        running = (s.since for s in self.slots if s.task and s.state is state)
        return state.seconds + sum(time.monotonic() - since for since in running)

    def _restart(self, slot: WorkerSlot) -> None:
        slot.worker.stop()
        slot.task = slot.state = slot.data = None
        slot.future = slot.worker.start()
