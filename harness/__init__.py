"""Audited robustness benchmarks. These names are all that a method's author needs from the core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import load_results, run_suite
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
    from harness.submitting.conformance import check_plugin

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
    "check_plugin",
    "load_results",
    "register",
    "run_suite",
]
_HOMES = {
    "Network": "networks",
    "Training": "networks",
    "check_plugin": "submitting.conformance",
    "load_results": "api",
    "run_suite": "api",
}


def __getattr__(name: str) -> Any:
    # On first use, because `harness --help` and `harness results` should not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    home = _HOMES.get(name, "method")
    return getattr(import_module(f"harness.{home}"), name)
