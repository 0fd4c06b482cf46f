"""What the schedule asks of a worker, and the one that works in the run's own process."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch

from harness.data import Splits
from harness.running.tasks import JobRunner, JobSpec, Outcome, Task
from harness.utils.cache import Stored


class WorkerLostError(Exception):
    """Its process or its machine is gone."""


@dataclass(frozen=True)
class Message:
    task: Task
    spec: JobSpec | None  # None if it is that of the worker's last task; and likewise the data
    data: Splits | None
    stored: Stored  # by the job's fit


class TaskRunner:
    """What a worker keeps from one task to the next."""

    work: JobRunner

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def perform(self, message: Message) -> Outcome:
        if message.spec:
            self.work = JobRunner(message.spec, message.data or self.work.data, self.device)
        return self.work.perform(message.task)


class Worker(ABC):
    """It does one thing at a time, and can be started again once it has been stopped."""

    @abstractmethod
    def start(self) -> Future[Any] | None:
        """It takes no task before this is done."""

    @abstractmethod
    def submit(self, message: Message) -> Future[Any]: ...

    @abstractmethod
    def result(self, future: Future[Any]) -> Any:
        """Of a start or a task that is done. Raises WorkerLostError."""

    @abstractmethod
    def stop(self) -> None:
        """At once, whatever it is doing."""


class InProcess(Worker):
    def __init__(self, device: torch.device) -> None:
        self.runner = TaskRunner(device)

    def start(self) -> None:
        pass

    def submit(self, message: Message) -> Future[Any]:
        future: Future[Outcome] = Future()
        future.set_result(self.runner.perform(message))
        return future

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def stop(self) -> None:
        pass
