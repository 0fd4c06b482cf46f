"""Handing tasks to workers. It is the same for this process, local ones and a cluster's."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError
from harness.plan import Job
from harness.progress import console, counter
from harness.running.assignment import MOST_DEATHS, Assignment
from harness.running.bench import Workbench
from harness.running.work import Examine, Measure, Order, Outcome, Task
from harness.running.worker import Message, Worker, WorkerLostError


@dataclass(eq=False)
class Seat:
    """A place for one worker. If that dies, the next takes it."""

    worker: Worker
    future: Future[Any] | None  # of its start, or of its task
    task: Task | None = None
    since: float = 0
    assignment: Assignment | None = None  # whose model it holds
    data: object = None  # that it holds
    false_starts: int = 0


class Schedule:
    def __init__(
        self, bench: Workbench, assignments: Sequence[Assignment], time_limit: float | None
    ) -> None:
        self.bench, self.time_limit = bench, time_limit or math.inf
        self.waiting, self.open = deque(assignments), list[Assignment]()
        self.seats: list[Seat] = []

    def run(self, workers: Sequence[Worker]) -> Generator[tuple[Job, Outcome], None, None]:
        """Gives each job as it ends."""
        try:
            with counter("shards", sum(len(each.own) for each in self.waiting)) as advance:
                for worker in workers:
                    self.seats.append(Seat(worker, worker.start()))
                while self._has_work():
                    yield from self._turn(advance)
        finally:
            for seat in self.seats:
                seat.worker.stop()

    def _turn(self, advance: Callable[[], None]) -> Iterator[tuple[Job, Outcome]]:
        for seat in self.seats:
            if seat.future is None and (assignment := self._next_for(seat)):
                self._hand(seat, assignment)
        # In short waits, which Ctrl-C can end on every system.
        wait(
            [s.future for s in self.seats if s.future], min(self.time_limit, 0.25), FIRST_COMPLETED
        )
        for seat in self.seats:
            if not (seat.future and seat.future.done()):
                continue
            if isinstance(seat.task, Examine | Measure):
                advance()
            assignment = seat.assignment
            if (outcome := self._collect(seat)) and assignment:
                yield assignment.job, outcome
        for assignment in self.open:
            if not assignment.ended and self._spent(assignment) > self.time_limit:
                cause = f"It ran past the time limit of {self.time_limit:g} s."
                if outcome := assignment.done(Measure(), Outcome(cause)):
                    yield assignment.job, outcome
        for seat in self.seats:
            if seat.task and seat.assignment and seat.assignment.ended:  # a task in vain
                self._replace(seat)

    def _has_work(self) -> bool:
        self.open = [assignment for assignment in self.open if not assignment.ended]
        return bool(self.open or self.waiting)

    def _next_for(self, seat: Seat) -> Assignment | None:
        """Its own job, then a new one, and only then another's: joining one costs a fit."""
        if seat.assignment and seat.assignment.ready:
            return seat.assignment
        held = [other.assignment for other in self.seats]
        if orphan := next((each for each in self.open if each.ready and each not in held), None):
            return orphan
        while self.waiting:
            (new := self.waiting.popleft()).begin()
            if not new.ended:
                self.open.append(new)
                return new
        longest = max(self.open, key=lambda each: len(each.ready), default=None)
        # A lone task may be the turn of the idle worker that holds its model.
        holder = any(s.assignment is longest and s.future is None for s in self.seats)
        return longest if longest and len(longest.ready) > holder else None

    def _hand(self, seat: Seat, assignment: Assignment) -> None:
        order = data = None
        if seat.assignment is not assignment:
            order, own = Order.of(self.bench.plan, assignment.job), self.bench.data(assignment.job)
            data, seat.data = None if own is seat.data else own, own
        seat.assignment, seat.task, seat.since = assignment, assignment.take(), time.monotonic()
        seat.future = seat.worker.submit(Message(seat.task, order, data, assignment.stored))

    def _collect(self, seat: Seat) -> Outcome | None:
        future, task, assignment = seat.future, seat.task, seat.assignment
        assert future
        seat.future = seat.task = None
        try:
            outcome = seat.worker.result(future)
        except WorkerLostError as error:
            seat.false_starts += task is None
            if seat.false_starts == MOST_DEATHS:
                raise InputError(f"a worker could not be started ({error}).") from error
            console.print("A worker died. Its task will be done again")
            self._replace(seat)
            return assignment.lost(task) if task and assignment and not assignment.ended else None
        seat.false_starts = 0
        if not (task and assignment) or assignment.ended:
            return None
        assignment.seconds += outcome.seconds
        return assignment.done(task, outcome)

    def _spent(self, assignment: Assignment) -> float:
        running = (s.since for s in self.seats if s.task and s.assignment is assignment)
        return assignment.seconds + sum(time.monotonic() - since for since in running)

    def _replace(self, seat: Seat) -> None:
        seat.worker.stop()
        seat.task = seat.assignment = seat.data = None
        seat.future = seat.worker.start()
