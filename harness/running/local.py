"""Workers that are processes on this machine."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch

from harness.errors import InputError
from harness.running.processes import SHARING_CORES, SPAWN, shared_imports
from harness.running.remote import RemoteTaskRunner, WorkerSetup, pickled
from harness.running.worker import Message, Worker, WorkerLostError
from harness.utils.environment import environment
from harness.utils.progress import counts, every, mirroring

PROGRESS_SECONDS = 1.0


class LocalWorker(Worker):
    """One worker process. Unlike a pool's, it can be killed alone."""

    def __init__(self, setup: WorkerSetup, device: torch.device, alone: bool) -> None:
        self.setup, self.device = setup, device
        self.context = SPAWN if alone or device.type != "cpu" else shared_imports()

    def start(self) -> Future[Any]:
        self.pipe, theirs = SPAWN.Pipe()
        given = theirs, self.setup, self.device, dict(os.environ)
        self.process = self.context.Process(target=_serve, args=given)
        threads = self.setup.threads
        with environment(**SHARING_CORES if threads.fitting > threads.otherwise else {}), theirs:
            self.process.start()
        return self._reply(None)

    def submit(self, message: Message) -> Future[Any]:
        return self._reply(pickled(message, same_machine=True))

    def result(self, future: Future[Any]) -> Any:
        if isinstance(reply := future.result(), Exception):
            raise reply
        return reply

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def _reply(self, payload: bytes | None) -> Future[Any]:
        future, pipe = Future[Any](), self.pipe

        def exchange() -> None:
            try:
                if payload:
                    pipe.send_bytes(payload)
                with mirroring() as show:
                    while isinstance(reply := pipe.recv(), dict):
                        show(reply)
                future.set_result(reply)
            except (EOFError, OSError):
                future.set_result(WorkerLostError("its process ended"))
            except Exception as error:  # unpickling failed: report it, or the run would hang
                future.set_result(error)

        threading.Thread(target=exchange, daemon=True).start()
        return future


def _serve(
    pipe: Connection, setup: WorkerSetup, device: torch.device, variables: dict[str, str]
) -> None:
    os.environ.clear()  # a forked worker has those of an earlier moment
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the run stops all
    multiprocessing.set_start_method(None, force=True)  # a plugin's own processes start as usual
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        try:
            runner = RemoteTaskRunner(setup, device, None)
            pipe.send(None)
            while True:
                payload = pipe.recv_bytes()
                with every(PROGRESS_SECONDS, lambda: pipe.send(counts())):
                    outcome = runner.perform_pickled(payload)
                pipe.send(outcome)
        except InputError as error:
            pipe.send(error)


def _exit_with_parent() -> None:
    """Exits when the parent process dies, so that the GPU is freed even after kill -9."""
    if run := multiprocessing.parent_process():
        run.join()
        os._exit(1)
