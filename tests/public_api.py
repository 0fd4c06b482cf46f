"""Lists the public API of the installed harness. Run in a release, it prints its fixture."""

import dataclasses
import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel
from typer.testing import CliRunner

import harness
from harness.cli import app

MODULES = ("harness", "harness.methods", "harness.threat_models")


def arguments(function):
    """Each as `name`, `name=` if optional, with a `*` in front if it has no position."""
    return [
        {p.VAR_POSITIONAL: "*...=", p.VAR_KEYWORD: "**...="}.get(p.kind)
        or f"{'*' if p.kind is p.KEYWORD_ONLY else ''}{p.name}{'' if p.default is p.empty else '='}"
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The public members that the project defines, inherited ones included."""
    own = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "harness"]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= getattr(cls, "__class_vars__", set())  # which a subclass may set
    found = {}
    for name in sorted(name for name in names if not name.startswith(("_", "model_config"))):
        value = getattr(cls, name, None)  # as a caller sees it: a class method has no `cls`
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        found[name] = arguments(value) if is_method else []
    if issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls):
        found["()"] = arguments(cls)
    elif any("__init__" in vars(base) for base in own):
        found["()"] = arguments(cls.__init__)[1:]
    # A subclass must define these, so a new one would break it.
    found["(abstract)"] = [f"*{name}" for name in sorted(getattr(cls, "__abstractmethods__", ()))]
    return found


def python_names():
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                found[path] = members(value)
            else:
                found[path] = {"()": arguments(value)} if inspect.isfunction(value) else {}
    return found


def commands():
    def listed(command):
        for p in command.params:
            for name in p.opts:
                yield f"{'*' if name.startswith('-') else ''}{name}{'' if p.required else '='}"

    found = typer.main.get_command(app).commands
    return {"commands": {name: list(listed(command)) for name, command in found.items()}}


def suite_keys():
    """By path, such as `method.erm`, so that renaming a private class changes nothing."""
    schema = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    definitions, found = schema.pop("$defs"), {}
    families = {family.__name__: family for family in harness.Method.families}

    def visit(path, node):
        if isinstance(node, list):
            for each in node:
                visit(path, each)
        elif isinstance(node, dict):
            name = node.get("$ref", "").rpartition("/")[2]
            if name and name not in families:
                visit(path, definitions[name])
            for key, inner in node.get("properties", {}).items():
                required = key in node.get("required", node.get("else", {}).get("required", ()))
                found.setdefault(path, []).append(f"*{key}{'' if required else '='}")
                if key not in shared or path.count(".") != 1 or path == "method.exact_ridge":
                    visit(f"{path}.{key}", inner)
            for inner in ("anyOf", "items", "additionalProperties"):
                visit(path, node.get(inner))

    shared = harness.Method.keys_beside  # the same for every method, so visited once
    visit("suite", schema)
    for name, family in families.items():
        for case in definitions[name]["else"].get("allOf", []):
            kind = case["if"]["properties"]["kind"]["const"]
            visit(path := f"{family.family}.{kind}", case["then"])
            fields = family.kinds[kind].model_fields  # a grid hides `required` from the schema
            required = {f"*{key}=" for key, field in fields.items() if field.is_required()}
            found[path] = [key[:-1] if key in required else key for key in found[path]]
    return {f"keys of {path}": {"()": keys} for path, keys in found.items()}


def public_api():
    """For each owner, its members, and for each member its arguments."""
    return python_names() | commands() | suite_keys()


def shown_names(root):
    """Every word that the users' manual under `root` sets as code."""
    pages = {root / "README.md", *root.glob("docs/*.md")} - {root / "docs/architecture.md"}
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"(?s)```.*?```|`.+?`", text))))


def documented_api(root):
    """Without the Python names and the flags that the manual does not show."""
    shown = shown_names(root) | {"()", "(abstract)"}
    names = {
        path: {name: arguments for name, arguments in own.items() if name in shown}
        for path, own in python_names().items()
        if path.rpartition(".")[2] in shown
    }
    for own in (own for own in names.values() if "budget_label" in own):
        for word in ("identity", "reports", "starter"):  # shown, but not of a threat model
            own.pop(word, None)
    flags = {
        command: [each for each in own if each[0] != "*" or each.strip("*=") in shown]
        for command, own in commands()["commands"].items()
    }
    return names | {"commands": flags} | suite_keys()


if __name__ == "__main__":
    api = documented_api(Path.cwd())
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(api.items()))
    print("{\n" + ",\n".join(lines) + "\n}")
