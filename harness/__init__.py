"""Audited robustness benchmarks. These names are all that a plugin's author needs from the core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import load_results, run_suite
    from harness.assessment import Assessment, Bound, ProcedureThreat
    from harness.cache import seed_from
    from harness.data import Dataset, Generated, Split, Splits
    from harness.data.population import Population
    from harness.errors import InputError
    from harness.hub import HubModel, HubName
    from harness.method import (
        ABSTAIN,
        Certificate,
        Data,
        Inputs,
        Method,
        Model,
        Procedure,
        Task,
        register,
    )
    from harness.networks import Backbone, Network, Training
    from harness.per_distribution import DistributionThreat, Subject
    from harness.pictures import picture
    from harness.progress import track
    from harness.proportions import lower_bound, upper_bound
    from harness.records import Chart, Exhibit, Figure, Report, Series
    from harness.submitting.conformance import check_plugin
    from harness.threat import ThreatModel
    from harness.trial import ContractError, Trial

__all__ = [  # noqa: RUF022 (by reader)
    # To run suites.
    "check_plugin",
    "load_results",
    "run_suite",
    # To write a method.
    "ABSTAIN",
    "Backbone",
    "Certificate",
    "Data",
    "Inputs",
    "Method",
    "Model",
    "Network",
    "Population",
    "Task",
    "ThreatModel",
    "Training",
    "lower_bound",
    "register",
    "upper_bound",
    # To write a threat model.
    "Assessment",
    "Bound",
    "Chart",
    "ContractError",
    "DistributionThreat",
    "Exhibit",
    "Figure",
    "InputError",
    "Procedure",
    "ProcedureThreat",
    "Report",
    "Series",
    "Subject",
    "Trial",
    "picture",
    "track",
    # To write a data set.
    "Dataset",
    "Generated",
    "HubModel",
    "HubName",
    "Split",
    "Splits",
    "seed_from",
]
_MODULES = {
    "api": "load_results run_suite",
    "assessment": "Assessment Bound ProcedureThreat",
    "cache": "seed_from",
    "data": "Dataset Generated Split Splits",
    "errors": "InputError",
    "hub": "HubModel HubName",
    "method": "ABSTAIN Certificate Data Inputs Method Model Population Procedure Task register",
    "networks": "Backbone Network Training",
    "per_distribution": "DistributionThreat Subject",
    "pictures": "picture",
    "progress": "track",
    "proportions": "lower_bound upper_bound",
    "records": "Chart Exhibit Figure Report Series",
    "submitting.conformance": "check_plugin",
    "threat": "ThreatModel",
    "trial": "ContractError Trial",
}


def __getattr__(name: str) -> Any:
    # On first use, because `harness --help` and `harness results` should not wait for torch.
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")
