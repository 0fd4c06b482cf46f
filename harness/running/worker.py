"""What the schedule asks of a worker, and the one that works in the run's own process."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch

from harness.cache import Stored
from harness.data import Splits
from harness.running.work import Order, Outcome, Task, Work


class WorkerLostError(Exception):
    """Its process or its machine is gone."""


@dataclass(frozen=True)
class Message:
    task: Task
    order: Order | None  # None if it is that of the worker's last task; and likewise the data
    data: Splits | None
    stored: Stored  # by the job's fit


class Desk:
    """What a worker keeps from one task to the next."""

    work: Work

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def perform(self, message: Message) -> Outcome:
        if message.order:
            self.work = Work(message.order, message.data or self.work.data, self.device)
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
        self.desk = Desk(device)

    def start(self) -> None:
        pass

    def submit(self, message: Message) -> Future[Any]:
        future: Future[Outcome] = Future()
        future.set_result(self.desk.perform(message))
        return future

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def stop(self) -> None:
        pass
