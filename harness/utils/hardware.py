"""Chooses devices, threads and precision so that they do not change the results."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self

import numpy
import scipy
import torch

from harness.errors import InputError

MOST_DRAWN = 2**28  # numbers of synthetic data, 2 GiB: drawing them takes several copies

Precision = Literal["float32", "bfloat16", "auto"]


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
    noun = "threads" if threads > 1 else "thread"
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({instructions}), {threads} {noun}"


def bfloat16_is_faster() -> bool:
    """Whether this machine has matrix units for bfloat16. Without them it is slower."""
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def in_bfloat16(precision: Precision) -> bool:
    return precision == "bfloat16" or (precision == "auto" and bfloat16_is_faster())


def full_precision() -> None:
    """Turns off TF32 and nondeterministic cuDNN. Rerun after each fit, which may undo it."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # this outranks torch's own setting
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True


@dataclass(frozen=True)
class Threads:
    """Thread counts for fitting and for all other work.

    Training amplifies rounding that depends on the count, so every worker fits with all threads.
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
    """Wraps training: sets its thread count, and restores full precision afterwards."""
    with threads(_fitting_threads):
        yield
    full_precision()
