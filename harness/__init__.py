"""Audited robustness benchmarks. These names are all that a method's author needs from the core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.method import (
        ABSTAIN,
        Certificate,
        Data,
        Inputs,
        Method,
        Model,
        Task,
        register,
    )

__all__ = ["ABSTAIN", "Certificate", "Data", "Inputs", "Method", "Model", "Task", "register"]


def __getattr__(name: str) -> Any:
    # On first use, because `harness --help` and `harness results` should not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    return getattr(import_module("harness.method"), name)
