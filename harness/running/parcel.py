"""Carrying a plan's code and messages to another process. Nothing pickled reaches a disk."""

import io
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from harness import plugins
from harness.declared import Kind, nested
from harness.errors import InputError
from harness.hardware import Threads, full_precision
from harness.plan import Plan
from harness.running.work import Outcome
from harness.running.worker import Desk


@dataclass(frozen=True)
class Briefing:
    """What a worker must load before its first task."""

    plugins: dict[str, Path]  # by the name of the module
    kinds: list[tuple[str, str]]  # each with its family
    code: str
    threads: Threads

    @classmethod
    def of(cls, plan: Plan, threads: Threads) -> Self:
        classes = {type(part) for part in declared(plan) if hasattr(part, "kind")}
        kinds = [(each.family, each.kind) for each in classes]
        listed = {plugins.module_name(path): path.resolve() for path in plan.suite.plugins}
        return cls(listed, kinds, plugins.source_digest(*classes), threads)


def declared(plan: Plan) -> list[Kind]:
    """All that a worker is told of."""
    entries = {id(job.entry): job.entry for job in plan.jobs}.values()
    methods = [c.method for entry in entries for some in entry.candidates.values() for c in some]
    return nested(Kind, [plan.suite.threat_model, methods, [entry.select for entry in entries]])


class Outpost:
    """A worker's own side. Where it has copies of the run's files, they lie under `mirror`."""

    def __init__(self, briefing: Briefing, device: torch.device, mirror: Path | None) -> None:
        self.desk, self.mirror = Desk(device), mirror
        briefing.threads.adopt()
        full_precision()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        plugins.load_installed()
        for name, path in briefing.plugins.items():
            plugins.load_file(mirrored(path, mirror), name)
        if plugins.source_digest(*(_kind(*each) for each in briefing.kinds)) != briefing.code:
            raise InputError(
                "a worker has other code than this run: it was edited meanwhile, or another "
                "version of the harness or of a plugin is installed there."
            )

    def perform(self, parcel: bytes) -> Outcome:
        unpickler = _Unpickler(io.BytesIO(parcel))
        unpickler.mirror = self.mirror
        return self.desk.perform(unpickler.load())


def packed(message: object) -> bytes:
    _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(message)
    return file.getvalue()


def mirrored(path: Path, mirror: Path | None) -> Path:
    return mirror / path.relative_to(path.anchor) if mirror else path


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> object:
        if isinstance(value, type) and issubclass(value, Kind) and "kind" in vars(value):
            return value.family, value.kind  # a plugin may have built it in a function
        return str(value.absolute()) if isinstance(value, Path) else None


class _Unpickler(pickle.Unpickler):
    mirror: Path | None

    def persistent_load(self, name: Any) -> object:
        return mirrored(Path(name), self.mirror) if isinstance(name, str) else _kind(*name)


def _kind(family: str, kind: str) -> Any:
    for root in Kind.families:
        if root.family == family and kind in root.kinds:
            return root.kinds[kind]
    raise InputError(
        f"a worker does not know the {family} '{kind}'. List its file under 'plugins', or install "
        "it wherever workers run."
    )
