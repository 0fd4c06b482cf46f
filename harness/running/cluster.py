"""Workers on a Ray cluster. Its nodes need the harness installed, and share no folder."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError

from harness.errors import InputError, first_line
from harness.running.remote import RemoteTaskRunner, WorkerSetup, declared, in_mirror, pickled
from harness.running.tasks import Fit, Outcome
from harness.running.worker import Message, Worker, WorkerLostError
from harness.suite.plan import Plan
from harness.utils.cache import cache_dir, digest
from harness.utils.files import replacing
from harness.utils.hardware import Threads
from harness.utils.progress import console, showing_progress

Files = dict[str, bytes]  # by path

RESOURCE_UNITS = 10_000  # Ray counts a resource in steps of 0.0001


@contextmanager
def cluster_workers(
    plan: Plan, address: str, count: int | None, device: str, gpus: float, threads: int | None
) -> Iterator[list[Worker]]:
    """Connects to Ray and yields workers: by default one per GPU, or else one per core."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError("on a cluster, Ray picks the GPU. Give --device auto, cpu or cuda.")
    joined = ray.is_initialized()  # leave a notebook's own connection open
    try:
        if not joined:
            ray.init(address, logging_level="error")
    except (ConnectionError, ImportError, RuntimeError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({first_line(error)}).") from error
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        on_gpu = device == "cuda" or (device == "auto" and any("GPU" in node for node in nodes))
        needs = {"CPU": threads or 1} | ({"GPU": gpus} if on_gpu else {})
        if not (room := sum(workers_on(node, needs) for node in nodes)):
            has = {name: max(node.get(name, 0) for node in nodes) for name in needs}
            raise InputError(f"a task needs {needs} on one node. None at {address} has over {has}.")
        setup = WorkerSetup.of(plan, Threads(threads or 1, threads or 1))
        shared = SharedFiles.of(plan, setup)
        console.print(f"Ray: up to {count or room} workers, each with {needs}")
        yield [ClusterWorker(setup, shared, needs) for _ in range(count or room)]
    finally:
        if not joined:
            ray.shutdown()


def workers_on(node: dict[str, float], needs: dict[str, float]) -> int:
    """How many workers fit on a node. A share of a GPU must lie within one GPU."""
    cores = int(node.get("CPU", 0) // needs["CPU"])
    if "GPU" not in needs:
        return cores
    if not (units := int(needs["GPU"] * RESOURCE_UNITS)):
        raise InputError(f"Ray cannot give out less than {1 / RESOURCE_UNITS} of a GPU.")
    return min(cores, int(node.get("GPU", 0)) * (RESOURCE_UNITS // units))


@dataclass(frozen=True)
class SharedFiles:
    """The plugins, weights and factories that a suite names, in Ray's object store."""

    name: str
    files: Any

    @classmethod
    def of(cls, plan: Plan, setup: WorkerSetup) -> "SharedFiles":
        code = (f for path in setup.plugins.values() for f in (path, *path.rglob("*")))
        named = (file for part in declared(plan) for file in part.files())
        paths = sorted({path.absolute() for path in (*code, *named) if path.is_file()})
        files = {str(path): path.read_bytes() for path in paths}
        return cls(digest(list(files), *paths), ray.put(files))


class RayActor:
    """A Ray actor. It lasts across tasks, so it imports torch and fits a model only once."""

    def start(self, setup: WorkerSetup, name: str, files: Files, on_gpu: bool) -> None:
        mirror = cache_dir().absolute() / "shipped" / name
        for path, content in files.items():
            _write(in_mirror(Path(path), mirror), content)
        self.runner = RemoteTaskRunner(setup, torch.device("cuda:0" if on_gpu else "cpu"), mirror)

    def perform(self, payload: bytes, stored: Files, send_back: bool) -> tuple[Outcome, Files]:
        """Runs a task. Checkpoints from a fit are sent back, to be passed to the other nodes."""
        _write_cached(stored)
        with showing_progress():  # Ray passes its lines on
            outcome = self.runner.perform_pickled(payload)
        return outcome, _read_cached(list(outcome.stored) if send_back else [])


class ClusterWorker(Worker):
    def __init__(self, setup: WorkerSetup, shared: SharedFiles, needs: dict[str, float]) -> None:
        self.setup, self.shared, self.needs = setup, shared, needs

    def start(self) -> Future[Any]:
        """Starts an actor, which waits for free resources and so can use a node added later."""
        cpus, gpus, shared = self.needs["CPU"], self.needs.get("GPU", 0), self.shared
        self.node: Any = ray.remote(RayActor).options(num_cpus=cpus, num_gpus=gpus).remote()
        started = self.node.start.remote(self.setup, shared.name, shared.files, gpus > 0)
        future: Future[Any] = started.future()
        return future

    def submit(self, message: Message) -> Future[Any]:
        stored = _read_cached(list(message.stored) if message.spec else [])
        sent = self.node.perform.remote(pickled(message), stored, isinstance(message.task, Fit))
        future: Future[Any] = sent.future()
        return future

    def result(self, future: Future[Any]) -> Any:
        try:
            outcome, stored = future.result() or (None, {})
        except RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise error.cause from error
            raise
        except RayError as error:
            raise WorkerLostError(str(error).strip().splitlines()[-1]) from error
        _write_cached(stored)
        return outcome

    def stop(self) -> None:
        ray.kill(self.node)


def _read_cached(names: list[str]) -> Files:
    return {name: path.read_bytes() for name in names if (path := cache_dir() / name).exists()}


def _write_cached(stored: Files) -> None:
    for name, content in stored.items():
        _write(cache_dir() / name, content)


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
