"""Audited robustness benchmarks. These names are all that a method's author needs from the core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.data.population import Population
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
    from harness.networks import Network, Training

__all__ = [
    "ABSTAIN",
    "Certificate",
    "Data",
    "Inputs",
    "Method",
    "Model",
    "Network",
    "Population",
    "Task",
    "Training",
    "register",
]


def __getattr__(name: str) -> Any:
    # On first use, because `harness --help` and `harness results` should not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    home = "networks" if name in ("Network", "Training") else "method"
    return getattr(import_module(f"harness.{home}"), name)
