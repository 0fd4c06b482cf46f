"""Chooses devices, threads and precision so that they do not change the results."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self, TypeVar

import numpy
import scipy
import torch
from torch import Tensor

from harness.errors import InputError
from harness.utils.cache import digest

MOST_DRAWN = 2**28  # numbers of synthetic data, 2 GiB: drawing them takes several copies

Precision = Literal["float32", "bfloat16", "auto"]
T = TypeVar("T")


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
    hardware = {"hardware": describe(device), "rounding": _rounding(device)}
    return {"python": platform.python_version(), **versions, **hardware}


@cache
def _rounding(device: torch.device) -> str:
    """A hash of one fixed computation. Processors of one description may run different kernels."""
    x = torch.arange(2**15, dtype=torch.float32, device=device).sin().view(64, -1)
    return digest((x @ x.T).log_softmax(1))[:8]


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = _fitting_threads or torch.get_num_threads()
    noun = "threads" if threads > 1 else "thread"
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({instructions}), {threads} {noun}"


def in_bfloat16(precision: Precision, device: torch.device) -> bool:
    """`auto` asks whether the device has matrix units for bfloat16. Without them it is slower."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def use(device: torch.device) -> None:
    """Makes a device the current one, and its arithmetic precise and repeatable."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which cuBLAS needs for that
        torch.cuda.set_device(device)
        # Atomic sums then add in a fixed order. A plugin may use a kernel that has no such form.
        torch.use_deterministic_algorithms(True, warn_only=True)
    full_precision()


def full_precision() -> None:
    """Turns off TF32 and nondeterministic cuDNN. Rerun after each fit, which may undo it."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # this outranks torch's own setting
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):  # since torch 2.9; the older switches leave these on
        mkldnn = backends.mkldnn
        for owner in (backends, backends.cudnn, mkldnn, mkldnn.conv, mkldnn.rnn):
            owner.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    backends.cudnn.benchmark = False
    backends.cudnn.deterministic = True


def in_batches(function: Callable[[Tensor], T], x: Tensor, size: int) -> list[T]:
    """Applies a function to batches of rows, and halves them whenever a GPU runs out of memory."""
    results: list[T] = []
    done = 0
    while done < len(x) or not results:
        part = x[done : done + size]
        try:
            results.append(function(part))
            done += len(part)
        except torch.OutOfMemoryError:
            if len(part) <= 1:
                raise
            size = len(part) // 2
    return results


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
