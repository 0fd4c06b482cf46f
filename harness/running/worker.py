"""The interface of a worker, and the worker that runs in the main process."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch

from harness.data import Splits
from harness.running.device import DeviceData
from harness.running.tasks import JobRunner, JobSpec, Outcome, WorkerTask, check_memory
from harness.utils.cache import Stored


class WorkerLostError(Exception):
    """The worker's process or machine has died."""


@dataclass(frozen=True)
class Message:
    task: WorkerTask
    spec: JobSpec | None  # this and `data` are None if unchanged since the worker's last task
    data: Splits | None
    stored: Stored  # the checkpoints of the job's fit


class TaskRunner:
    """Runs a worker's tasks, and keeps the current job's data and model between them."""

    job: JobRunner

    def __init__(self, device: torch.device) -> None:
        self.on_device = DeviceData(device)

    def perform(self, message: Message) -> Outcome:
        if message.spec:
            self.job = JobRunner(message.spec, message.data or self.job.data, self.on_device)
            # A cluster's node may have less memory than the machine that planned the run.
            check_memory(message.spec.candidates[0].method, self.job.data.train.x.nbytes)
        return self.job.perform(message.task)


class Worker(ABC):
    """Runs one task at a time. It can be restarted after it is stopped."""

    @abstractmethod
    def start(self) -> Future[Any] | None:
        """Starts the worker. Wait for the returned future before submitting a task."""

    @abstractmethod
    def submit(self, message: Message) -> Future[Any]: ...

    def result(self, future: Future[Any]) -> Any:
        """The result of a finished start or task. Raises WorkerLostError if the worker died."""
        return future.result()

    @abstractmethod
    def stop(self) -> None:
        """Stops the worker at once, even during a task."""


class InProcess(Worker):
    def __init__(self, device: torch.device) -> None:
        self.runner = TaskRunner(device)

    def start(self) -> None:
        pass

    def submit(self, message: Message) -> Future[Any]:
        future: Future[Outcome] = Future()
        future.set_result(self.runner.perform(message))
        return future

    def stop(self) -> None:
        pass
