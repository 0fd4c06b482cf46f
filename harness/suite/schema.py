"""A JSON Schema of suites, with installed plugins, for an editor to complete and check them."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from harness.contracts.kinds import Kind
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.suite.entries import Options, Suite
from harness.suite.grids import Gridded
from harness.utils.plugins import load_installed

Schema = dict[str, Any]
DIALECT = "https://json-schema.org/draft/2020-12/schema"
# Keys that are taken out of a suite before it is validated, and so are fields of no class.
EXTENDS: Schema = {
    "type": "string",
    "description": "A file, a bundled suite or its board, which gives every key that this lacks.",
}
UNDER: Schema = {
    "type": "array",
    "items": {"type": "string"},
    "description": "If the suite lists several threat models, the kinds that this method runs "
    "under; by default, all.",
}


def suite_schema() -> Schema:
    load_installed()
    members = [member for family in Kind.families for member in family.kinds.values()]
    models: list[type[BaseModel]] = [Suite, Options, *Kind.families, *members]
    references, whole = models_json_schema([(model, "validation") for model in models])
    definitions = whole["$defs"]

    def reference(model: type[BaseModel]) -> Schema:
        return references[model, "validation"]

    def name(model: type[BaseModel]) -> str:
        return str(reference(model)["$ref"]).rpartition("/")[2]

    options = definitions[name(Options)]["properties"]
    beside: dict[type[Kind], Schema] = {
        Method: options | {"under": UNDER},
        ThreatModel: {"examples": definitions[name(Suite)]["properties"]["examples"]},
        Dataset: {key: options[key] for key in Gridded.model_fields},
    }
    for family in Kind.families:
        for kind, member in family.kinds.items():
            own = definitions[name(member)]
            chosen = {"const": kind, "description": member.summary() or f"A {family.family}."}
            own["properties"] |= {"kind": chosen} | beside.get(family, {})
            if family in (Method, Dataset):  # a grid or a search may give it
                own.pop("required", None)
        cases = [
            {"if": {"properties": {"kind": {"const": kind}}}, "then": reference(member)}
            for kind, member in family.kinds.items()
        ]
        names = {"enum": sorted(family.kinds)}
        definitions[name(family)] = {
            "if": {"type": "string"},
            "then": names,
            "else": {
                "type": "object",
                "required": ["kind"],
                "properties": {"kind": names | {"description": f"Which {family.family} to use."}},
                **({"allOf": cases} if cases else {}),  # a family may get its kinds from plugins
            },
        }

    suite = definitions[name(Suite)]
    datasets = {"type": "array", "items": reference(Dataset)}
    threat = reference(ThreatModel)
    shapes: dict[str, Schema] = {
        "dataset": {"if": {"type": "array"}, "then": datasets, "else": reference(Dataset)},
        "threat_model": {"if": {"type": "array"}, "then": {"items": threat}, "else": threat},
        "methods": {"type": "array", "items": reference(Method), "minItems": 1},
    }
    suite["properties"]["extends"] = EXTENDS
    for key, shape in shapes.items():
        suite["properties"][key] = shape | {"description": Suite.model_fields[key].description}
    suite |= {"if": {"required": ["extends"]}, "else": {"required": suite.pop("required")}}
    return {"$schema": DIALECT, **suite, "$defs": definitions}
