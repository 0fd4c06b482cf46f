"""Sends a plan's code and tasks to another process. Pickles are never written to disk."""

import io
import os
import pickle
import sys
from dataclasses import dataclass
from multiprocessing import reduction
from pathlib import Path
from typing import Any, Self

import cloudpickle
import torch
from torch import Tensor

from harness.contracts.kinds import Kind, find_parts
from harness.errors import InputError
from harness.running.tasks import Outcome
from harness.running.worker import TaskRunner
from harness.suite.plan import RUNS_EVERY_JOB, Plan
from harness.utils import plugins
from harness.utils.code_hash import code_used, modules_of, sources
from harness.utils.hardware import Threads, use
from harness.utils.mapped import descriptor_of, map_file


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker must load before its first task."""

    plugins: dict[str, Path]  # by the name of the module
    modules: frozenset[str]  # that define the suite's classes
    code: list[str]
    threads: Threads

    @classmethod
    def of(cls, plan: Plan, threads: Threads) -> Self:
        # A notebook's classes have no file, and travel by value.
        defining = modules_of(map(type, declared(plan))) - {"__main__"}
        modules = (
            frozenset(name for name in defining if sources(sys.modules[name])) | RUNS_EVERY_JOB
        )
        listed = {plugins.module_name(path): path.resolve() for path in plan.suite.plugins}
        return cls(listed, modules, _code(modules), threads)


def declared(plan: Plan) -> list[Kind]:
    """The threat model, methods, rules and their nested parts that workers will need."""
    entries = {id(job.entry): job.entry for job in plan.jobs}.values()
    methods = [c.method for entry in entries for some in entry.candidates.values() for c in some]
    return find_parts(
        Kind,
        [plan.suite.threat_model, plan.suite.attacks, methods, [entry.select for entry in entries]],
    )


class RemoteTaskRunner(TaskRunner):
    """Runs tasks inside a worker. On a cluster, copies of the run's files are under `mirror`."""

    def __init__(self, setup: WorkerSetup, device: torch.device, mirror: Path | None) -> None:
        super().__init__(device)
        self.mirror = mirror
        setup.threads.adopt()
        use(device)
        plugins.load_installed()
        for name, path in setup.plugins.items():
            plugins.load_file(in_mirror(path, mirror), name)
        try:
            code = _code(setup.modules)
        except ImportError as error:
            raise InputError(
                f"a worker cannot import '{error.name}'. List its file under 'plugins', or install "
                "it wherever workers run."
            ) from error
        if code != setup.code:
            raise InputError(
                "a worker has other code than this run: it was edited meanwhile, or another "
                "version of the harness or of a plugin is installed there."
            )

    def perform_pickled(self, payload: bytes) -> Outcome:
        unpickler = _Unpickler(io.BytesIO(payload))
        unpickler.mirror = self.mirror
        return self.perform(unpickler.load())


def pickled(message: object, same_machine: bool = False) -> bytes:
    pickler = _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.shares_files = same_machine and os.name == "posix"
    pickler.dump(message)
    return file.getvalue()


def in_mirror(path: Path, mirror: Path | None) -> Path:
    return mirror / path.relative_to(path.anchor) if mirror else path


def _code(modules: frozenset[str]) -> list[str]:
    return code_used(modules)[0]  # a cluster's nodes may have other versions of the libraries


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends classes that cannot be imported by value, and paths as absolute ones."""

    shares_files: bool

    def reducer_override(self, value: object) -> Any:
        """Sends a mapped tensor as its open file, so that all workers read the same pages."""
        if isinstance(value, Tensor) and self.shares_files and (file := descriptor_of(value)):
            layout = value.dtype, value.shape, value.stride(), value.storage_offset()
            return _mapped, (reduction.DupFd(file), *layout)
        return super().reducer_override(value)

    def persistent_id(self, value: object) -> str | None:
        return str(value.absolute()) if isinstance(value, Path) else None


def _mapped(sent: Any, dtype: torch.dtype, *layout: Any) -> Tensor:
    with os.fdopen(sent.detach(), "rb") as file:
        whole = map_file(file)
    return whole[: len(whole) // dtype.itemsize * dtype.itemsize].view(dtype).as_strided(*layout)


class _Unpickler(pickle.Unpickler):
    mirror: Path | None

    def persistent_load(self, path: str) -> Path:
        return in_mirror(Path(path), self.mirror)
