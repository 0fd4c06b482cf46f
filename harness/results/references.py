"""Certified values that papers report, which a board shows beside its own."""

from functools import cache
from typing import Any

from ruamel.yaml import YAML

from harness.results.records import Reference
from harness.utils.files import published_folder


@cache
def _tables() -> Any:
    return YAML(typ="safe").load(published_folder() / "references.yaml")


def references(threat_kind: str, dataset: str) -> list[Reference]:
    """The papers' rows under this threat model, on the data set of this title."""
    return [
        Reference(
            name=name,
            citation=table["citation"],
            values=dict(zip(table["budgets"], values, strict=True)),
        )
        for table in _tables().get(threat_kind, {}).get(dataset, [])
        for name, values in table["rows"].items()
    ]
