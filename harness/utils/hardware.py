"""Devices, threads and memory, and keeping them out of the results."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy
import psutil
import scipy
import torch

from harness.errors import InputError

MEMORY_SHARE = 1 / 3  # that one array may take: a job holds a converted copy and its own
MOST_DRAWN = 2**28  # numbers of synthetic data, 2 GiB: drawing them takes several copies


def choose_devices(name: str) -> list[torch.device]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    meanings = {"auto": gpus or ["cpu"], "cpu": ["cpu"], "cuda": gpus} | {g: [g] for g in gpus}
    if not meanings.get(name):
        usable = ", ".join(known for known, devices in meanings.items() if devices)
        raise InputError(f"there is no device '{name}' here. Choose from: {usable}.")
    return list(map(torch.device, meanings[name]))


def machine(device: torch.device) -> dict[str, str]:
    """The versions and the hardware that a record names."""
    versions = {each.__name__: each.__version__.partition("+")[0] for each in (torch, numpy, scipy)}
    return {"python": platform.python_version(), **versions, "hardware": describe(device)}


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = _fitting_threads or torch.get_num_threads()
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({instructions}), {threads} thread{'s' * (threads > 1)}"


def full_precision() -> None:
    """TF32's ten bits must not reach a certificate, and a replay must repeat the fit.

    Training scripts often switch these the other way, so this follows every fit.
    """
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # beneath torch, whose own override this outranks
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True


@dataclass(frozen=True)
class Threads:
    """A gradient's rounding varies with the number of threads, and training amplifies it. So
    workers divide the threads to certify and attack, but each fits as a lone worker would.
    """

    fitting: int
    otherwise: int

    @classmethod
    def among(cls, workers: int, chosen: int | None) -> Self:
        whole = torch.get_num_threads()
        return cls(chosen or whole, chosen or max(whole // workers, 1))

    def adopt(self) -> None:
        global _fitting_threads
        _fitting_threads = self.fitting
        torch.set_num_threads(self.otherwise)


_fitting_threads: int | None = None  # in a worker


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if count in (None, before):
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def fitting() -> Iterator[None]:
    """Around whatever trains."""
    with threads(_fitting_threads):
        yield
    full_precision()


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Sets these environment variables, and restores them at the end."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def require_memory(size: int, what: str, advice: str) -> None:
    """Before `size` bytes are asked for: the system may grant them, and kill the run later."""
    if size > (most := MEMORY_SHARE * psutil.virtual_memory().total):
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB. The limit is a third of this machine's "
            f"memory, {most / 2**30:,.1f} GiB. {advice}"
        )
