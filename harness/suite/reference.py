"""Writes docs/reference.md: every key that a suite can set, from the built-in classes."""

import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, get_args

from pydantic.fields import FieldInfo
from pydantic.json_schema import models_json_schema

from harness.contracts.evaluation import AuditLimits
from harness.contracts.kinds import Declared, Kind
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.suite.entries import Options, Suite
from harness.suite.schema import EXTENDS, UNDER, Schema
from harness.suite.search import Distribution
from harness.utils.plugins import load_installed

COMMAND = "python -m harness.suite.reference > docs/reference.md"
INTRODUCTION = """\
# Reference of suite keys

Every key that [a suite](suites.md) can set, with its default in brackets. Write a method, a data
set or any other kind as `{kind: NAME, KEY: VALUE}`. `harness schema` gives
[an editor](tutorial.md#in-an-editor) the same text, with each key's type and range."""
FEWEST_SHARED = 3  # keys of a base class that get a heading; fewer stand under their first heir
TITLES: dict[type[Declared], str] = {
    Options: "Method entry",
    AuditLimits: "Audit limits",
    Distribution: "Search distribution",
}
NOUNS = {"array": "list", "object": "mapping"}


def reference() -> str:
    load_installed()
    return "\n\n".join(ReferencePage().blocks()) + "\n"


class ReferencePage:
    def __init__(self) -> None:
        first: list[type[Kind]] = [ThreatModel, Method, Dataset]
        # Sorted, as the families are registered in the order of their imports.
        others = sorted(filter(_built_in, Kind.families), key=lambda family: family.family)
        self.families = {
            family: [member for _, member in sorted(family.kinds.items()) if _built_in(member)]
            for family in dict.fromkeys([*first, *others])
        }
        members = [member for own in self.families.values() for member in own]
        self.mappings = _mappings([Suite, Options, *members, Distribution])
        models: list[type[Declared]] = [*self.mappings, *self.families, *members]
        references, whole = models_json_schema([(model, "validation") for model in models])
        self.models = {references[model, "validation"]["$ref"]: model for model in models}
        self.schemas: dict[type[Declared], Schema] = {
            model: whole["$defs"][name.rpartition("/")[2]] for name, model in self.models.items()
        }

    def blocks(self) -> Iterator[str]:
        yield INTRODUCTION
        yield " · ".join([_link(Suite), *map(_link, self.families)])
        for model in self.mappings:
            yield from self._mapping(model)
        for family, members in self.families.items():
            yield from self._family(family, members)

    def _mapping(self, model: type[Declared]) -> Iterator[str]:
        yield f"{'##' if model is Suite else '###'} {_title(model)}"
        yield _summary(model)
        lines = {key: self._line(model, key) for key in model.model_fields}
        if model is Suite:
            # These are parsed after the other keys, so their annotations do not say what they take.
            families: dict[str, type[Kind]] = {
                "dataset": Dataset,
                "threat_model": ThreatModel,
                "methods": Method,
            }
            for key, family in families.items():
                own = _link(family, lower=True)
                about = [_list_of(own) if family is Method else own, "required"]
                lines[key] = _line(key, about, model.model_fields[key].description)
            lines["extends"] = _line("extends", [], EXTENDS["description"])
        if model is Options:
            lines["under"] = _line("under", ["list"], UNDER["description"])
        if isinstance(extra := self.schemas[model].get("additionalProperties"), dict):
            lines[""] = _line("PARAMETER", self._type(extra), "How that parameter is drawn.")
        yield "\n".join(sorted(lines.values(), key=lambda line: "required):" not in line))

    def _family(self, family: type[Kind], members: Sequence[type[Kind]]) -> Iterator[str]:
        yield f"## {_title(family)}"
        yield ", ".join(map(_link, members))
        if family is Method:
            yield f"Each also takes the keys of a {_link(Options, lower=True)}."
        if family is Dataset:
            yield f"Each may have a `grid`, as a {_link(Options, lower=True)} may."
        places: dict[tuple[type[Declared], str], str] = {}  # where each key is described
        for base, heirs in _shared(members).items():
            kinds = _listed([f"`{heir.kind}`" for heir in heirs])
            title = f"Keys of every {family.family}" if base is family else f"Keys of {kinds}"
            yield f"### {title}"
            lines = {key: self._line(heir, key) for heir in heirs for key in _inherited(heir, base)}
            yield "\n".join(lines[key] for key in _own_keys(base) if key in lines)
            link = "" if base is family else f"[`{_own_keys(base)[0]}` and more](#{_anchor(title)})"
            places |= {(base, key): link for key in lines}
        for member in members:
            yield f"### {_title(member)}"
            own, others = [], dict[str, list[str]]()
            for key in sorted(member.model_fields, key=partial(_depth, member)):
                if (known := (_owner(member, key), key)) in places:
                    others.setdefault(places[known], []).append(f"`{key}`")
                else:
                    own.append(self._line(member, key))
                    places[known] = f"{{}} as in {_link(member)}"
            also = [place.format(_listed(keys)) for place, keys in others.items() if place]
            said = [member.summary(), _claims(member) if issubclass(member, Method) else ""]
            yield " ".join(filter(None, [*said, f"Takes {_listed(also)}." if also else ""]))
            if own:
                yield "\n".join(own)

    def _line(self, model: type[Declared], key: str) -> str:
        field, schema = model.model_fields[key], self.schemas[model]["properties"][key]
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        about = self._type(schema)
        # A default shows the type, unless that is a choice.
        if (shown := f"`{_yaml(default)}`") not in ("`null`", "`[]`", "`{}`", '`""`'):
            about = [shown, *(each for each in about if each[0] in "`[" and each != shown)]
            about = [f"{shown}, or {_listed(about[1:], 'or')}"] if about[1:] else about
        elif about:
            about = [_listed(about, "or")]
        return _line(key, about + ["required"] * field.is_required(), field.description)

    def _type(self, schema: Schema) -> list[str]:
        """The alternatives of a JSON Schema, in a word each."""
        if "$ref" in schema:
            return [_link(self.models[schema["$ref"]], lower=True)]
        if "anyOf" in schema:
            return list(dict.fromkeys(w for each in schema["anyOf"] for w in self._type(each)))
        if choices := schema.get("enum", [schema["const"]] if "const" in schema else []):
            return [f"`{_yaml(choice)}`" for choice in choices]
        if "$ref" in schema.get("items", {}):
            return [_list_of(self._type(schema["items"])[0])]
        name = str(schema.get("format") or schema.get("type", "null"))
        return [] if name == "null" else [NOUNS.get(name, name)]


def _built_in(model: type) -> bool:
    return model.__module__.startswith("harness.")


def _parts(field: FieldInfo) -> list[Any]:
    """Every type and validator within a field's annotation."""
    parts: list[Any] = [field.annotation, *field.metadata]
    for part in parts:
        parts.extend(get_args(part))
    return parts


def _mappings(models: Iterable[type[Declared]]) -> list[type[Declared]]:
    """Among these classes and those within them, the ones that are written without a `kind`."""
    found = list(models)
    for model in found:
        for part in (part for field in model.model_fields.values() for part in _parts(field)):
            if inspect.isclass(part) and issubclass(part, Declared) and part not in found:
                found.append(part)
    plain = [model for model in found if not issubclass(model, Kind)]
    return [Suite, *sorted(set(plain) - {Suite}, key=_title)]


def _own_keys(model: type[Declared]) -> list[str]:
    return [key for key in inspect.get_annotations(model) if key in model.model_fields]


def _owner(model: type[Declared], key: str) -> type[Declared]:
    """The class whose declaration of this key holds for the model."""
    return next(b for b in model.__mro__ if issubclass(b, Declared) and key in _own_keys(b))


def _depth(model: type[Declared], key: str) -> int:
    return model.__mro__.index(_owner(model, key))


def _inherited(model: type[Declared], base: type[Declared]) -> list[str]:
    return [key for key in model.model_fields if _owner(model, key) is base]


def _shared(members: Sequence[type[Kind]]) -> dict[type[Declared], list[type[Kind]]]:
    """The base classes whose keys are listed once, each with the members that inherit them."""
    heirs: dict[type[Declared], list[type[Kind]]] = {}
    for member in members:
        for base in dict.fromkeys(_owner(member, key) for key in member.model_fields):
            heirs.setdefault(base, []).append(member)
    return {
        base: own
        for base, own in heirs.items()
        if base not in members and len(own) > 1 and len(_own_keys(base)) >= FEWEST_SHARED
    }


def _claims(method: type[Method]) -> str:
    declared = method.declaration
    threats = {"Certifies": declared.certifies, "Defends": declared.defends}
    said = [f"{verb} {_listed(list(map(_link, own)))}." for verb, own in threats.items() if own]
    if declared.uses:
        said.append(f"Uses {_listed([f'`{use}`' for use in sorted(declared.uses)])}.")
    if declared.paper:
        said.append(f"[Paper]({declared.paper}).")
    elif declared.citation:
        said.append(f"({declared.citation})")
    return " ".join(said)


def _summary(model: type[Declared]) -> str:
    return " ".join((model.__doc__ or "").strip().split("\n\n")[0].split())


def _title(model: type[Declared]) -> str:
    if not issubclass(model, Kind):
        return TITLES.get(model, model.__name__)
    if model in Kind.families:
        return model.family.capitalize()
    owners = [f for f in Kind.families if model.kind in f.kinds and _built_in(f.kinds[model.kind])]
    return f"`{model.kind}`" + f" {model.family}" * bool(owners[1:])


def _anchor(title: str) -> str:
    return re.sub(r"[^\w ]", "", title).lower().replace(" ", "-")


def _link(model: type[Declared], lower: bool = False) -> str:
    title = _title(model)
    return f"[{title.lower() if lower else title}](#{_anchor(title)})"


def _list_of(link: str) -> str:
    return "list of " + re.sub(r"s?\]\(", "s](", link)


def _line(key: str, about: Sequence[str], description: str | None) -> str:
    brackets = f" ({', '.join(about)})" if about else ""
    return f"- `{key}`{brackets}: {' '.join((description or '').split())}"


def _listed(items: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if items[1:] else items[0]


def _yaml(value: object) -> str:
    """A value as a suite would write it."""
    if isinstance(value, Kind):
        value = {"kind": value.kind, **value.params(defaults=False)}
    elif isinstance(value, Declared):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"(?!(null|true|false)$)[A-Za-z][\w/.-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False)


if __name__ == "__main__":
    sys.stdout.buffer.write(reference().encode())  # UTF-8 with \n, whatever the locale
