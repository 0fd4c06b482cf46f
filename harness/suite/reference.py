"""Writes docs/reference.md: every key that a suite can set, from the built-in classes."""

import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

from pydantic.fields import FieldInfo
from pydantic.json_schema import models_json_schema

from harness.contracts.evaluation import AuditLimits
from harness.contracts.kinds import ByName, Declared, Kind
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.suite.entries import Options, Suite
from harness.suite.schema import EXTENDS, UNDER, Schema
from harness.suite.search import Distribution
from harness.utils.plugins import load_installed

COMMAND = "python -m harness.suite.reference > docs/reference.md"
INTRODUCTION = f"""\
# Reference of suite keys

Every key that [a suite](suites.md) can set. A method, a data set or any other member of the
families below is written `{{kind: NAME, KEY: VALUE, ...}}`. Unknown keys are errors, and relative
paths start at the suite's file. `harness schema` gives [an editor](tutorial.md#in-an-editor) the
same descriptions, and those of your plugins. Where a kind lists a key that it also shares with
others, its own row holds.

This page is made from the fields' docstrings by `{COMMAND}`."""
FEWEST_SHARED = 3  # keys of a base class that get a table of their own; fewer are repeated
TITLES: dict[type[Declared], str] = {
    Options: "Method entry",
    AuditLimits: "Audit limits",
    Distribution: "Search distribution",
}
LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
NOUNS = r"(integer|number|string|path|list|mapping)\b"
Row = tuple[str, str, str, str]  # a key, its type, its default and its description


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
        contents = [f"- {_link(Suite)}: {', '.join(map(_link, self.mappings[1:]))}"]
        for family, members in self.families.items():
            contents.append(f"- {_link(family)}: {', '.join(map(_link, members))}")
        yield "\n".join(contents)
        for model in self.mappings:
            yield from self._mapping(model)
        for family, members in self.families.items():
            yield from self._family(family, members)

    def _mapping(self, model: type[Declared]) -> Iterator[str]:
        yield _heading(2 if model is Suite else 3, _title(model), _anchor(model))
        yield _summary(model)
        rows = [self._row(model, key) for key in model.model_fields]
        if model is Suite:
            # These are parsed after the other keys, so their annotations do not say what they take.
            types = {
                "dataset": f"{_link(Dataset, lower=True)}, or a list of them",
                "threat_model": f"{_link(ThreatModel, lower=True)}, or a list of them",
                "methods": f"non-empty list of {_plural(_link(Method, lower=True))}",
            }
            rows = [(key, types.get(key, own), default, text) for key, own, default, text in rows]
            rows.append(("extends", self._type(EXTENDS), "none", EXTENDS["description"]))
            rows.sort(key=lambda row: row[2] != "required")
        if model is Options:
            rows.append(("under", self._type(UNDER), "all", UNDER["description"]))
        if isinstance(extra := self.schemas[model].get("additionalProperties"), dict):
            rows.append(("PARAMETER", self._type(extra), "none", "How that parameter is drawn."))
        yield _table(rows)

    def _family(self, family: type[Kind], members: Sequence[type[Kind]]) -> Iterator[str]:
        yield _heading(2, _title(family), _anchor(family))
        if family is Method:
            yield (
                f"Each also takes the keys of a {_link(Options, lower=True)}. Under a threat model "
                "that it neither certifies nor defends, a method runs as an undefended baseline."
            )
        if family is Dataset:
            yield f"An entry of `dataset` may have a `grid`, as a {_link(Options, lower=True)} may."
        shared = _shared(members)
        anchors = {base: f"{_anchor(family)}-keys-{base.__name__.lower()}" for base in shared}
        for base, heirs in shared.items():
            kinds = _listed([f"`{heir.kind}`" for heir in heirs])
            title = f"Keys of every {family.family}" if base is family else f"Keys of {kinds}"
            yield _heading(3, title, anchors[base])
            rows = {key: self._row(heir, key) for heir in heirs for key in _inherited(heir, base)}
            yield _table(rows[key] for key in _own_keys(base) if key in rows)
        for member in members:
            yield _heading(3, f"`{member.kind}`", _anchor(member))
            yield member.summary()
            if issubclass(member, Method) and (claims := _claims(member)):
                yield claims
            own = [key for key in member.model_fields if _owner(member, key) not in shared]
            own.sort(key=lambda key: member.__mro__.index(_owner(member, key)))
            if own:
                yield _table(self._row(member, key) for key in own)
            pointers = []
            for base in (base for base, heirs in shared.items() if member in heirs):
                keys = _listed([f"`{key}`" for key in _inherited(member, base)])
                text = f"keys of every {family.family}" if base is family else f"shared keys {keys}"
                pointers.append(f"the [{text}](#{anchors[base]})")
            if pointers:
                yield f"It {'also ' * bool(own)}takes {_listed(pointers)}."
            elif not own:
                yield "It has no keys of its own."

    def _row(self, model: type[Declared], key: str) -> Row:
        field = model.model_fields[key]
        written = self._type(self.schemas[model]["properties"][key])
        if ByName in _parts(field):
            written += "; a kind's name alone will do"
        default = field.get_default(call_default_factory=True)
        shown = "required" if field.is_required() else f"`{_yaml(default)}`"
        return key, written, shown, field.description or ""

    def _type(self, schema: Schema) -> str:
        """A JSON Schema in words."""
        if "$ref" in schema:
            return _link(self.models[schema["$ref"]], lower=True)
        if "anyOf" in schema:
            options = list(dict.fromkeys(map(self._type, schema["anyOf"])))
            return (", or " if any(" " in each for each in options) else " or ").join(options)
        if choices := schema.get("enum", [schema["const"]] if "const" in schema else []):
            return _listed([f"`{_yaml(choice)}`" for choice in choices], "or")
        match schema.get("type"):
            case "null":
                return "`null`"
            case "array":
                return self._list(schema)
            case "object":
                values = schema.get("additionalProperties")
                if not (values and isinstance(values, dict)):
                    return "mapping"
                return f"mapping of names to {_plural(self._type(values))}"
            case "string":
                return "path" if schema.get("format") == "path" else _text(schema)
            case "boolean":
                return "`true` or `false`"
            case "integer" | "number":
                return _number(schema)
        return "any value"

    def _list(self, schema: Schema) -> str:
        if "prefixItems" in schema:
            items = list(map(self._type, schema["prefixItems"]))
            if len(set(items)) > 1:
                return f"list [{', '.join(items)}]"
            return f"list of {len(items)} {_plural(items[0])}"
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        if most == 0:
            return "empty list"
        each = _plural(self._type(schema.get("items", {})))
        if most is None and least <= 1:
            return f"{'non-empty ' * least}list of {each}"
        return f"list of {_count(least, most)} {each}"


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
    threats = {"Certifies": declared.certifies, "Defends against": declared.defends}
    said = [f"{verb} {_listed(list(map(_link, own)))}." for verb, own in threats.items() if own]
    if declared.uses:
        said.append(f"Uses {_listed([f'`{use}`' for use in sorted(declared.uses)])}.")
    if declared.paper:
        said.append(f"Citation: [{declared.citation or 'the paper'}]({declared.paper}).")
    elif declared.citation:
        said.append(f"Citation: {declared.citation}.")
    return " ".join(said)


def _summary(model: type[Declared]) -> str:
    return " ".join((model.__doc__ or "").strip().split("\n\n")[0].split())


def _is_member(model: type[Kind]) -> bool:
    return model not in Kind.families


def _title(model: type[Declared]) -> str:
    if issubclass(model, Kind):
        return f"`{model.kind}`" if _is_member(model) else model.family.capitalize()
    return TITLES.get(model, model.__name__)


def _anchor(model: type[Declared]) -> str:
    """Headings will not do as anchors, since two families may have a kind of the same name."""
    name = _title(model)
    if issubclass(model, Kind) and _is_member(model):
        name = f"{model.family} {model.kind}"
    return name.lower().replace(" ", "-")


def _link(model: type[Declared], lower: bool = False) -> str:
    return f"[{_title(model).lower() if lower else _title(model)}](#{_anchor(model)})"


def _heading(level: int, title: str, anchor: str) -> str:
    own = title.lower().replace(" ", "-") == anchor  # as Markdown names it anyway
    return ("" if own else f'<a id="{anchor}"></a>\n\n') + f"{'#' * level} {title}"


def _table(rows: Iterable[Row]) -> str:
    lines = ["| key | type | default | description |", "|---|---|---|---|"]
    for key, *others in rows:
        cells = (" ".join(cell.split()).replace("|", "\\|") for cell in (f"`{key}`", *others))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _listed(items: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if items[1:] else items[0]


def _plural(words: str) -> str:
    """Turns a type's first noun into its plural, or each one's if there are alternatives."""
    if words == "any value":
        return "values"
    words = re.sub(r"(^|, or |(?<=\w) or )(non-empty )?" + NOUNS, r"\g<0>s", words)
    return re.sub(r"(?<=[^s])\]\(#", "s](#", words)


def _count(least: int, most: int | None) -> str:
    if most is None:
        return f"{least} or more"
    return str(most) if least == most else f"{least} to {most}" if least else f"up to {most}"


def _text(schema: Schema) -> str:
    least, most = schema.get("minLength", 0), schema.get("maxLength")
    if most is None and least <= 1:
        return "non-empty string" if least else "string"
    return f"string of {_count(least, most)} character{'s' * (most != 1)}"


def _number(schema: Schema) -> str:
    name = str(schema["type"])
    if "minimum" in schema and "maximum" in schema:
        return f"{name} from {_limit(schema['minimum'])} to {_limit(schema['maximum'])}"
    limits = (f"{sign} {_limit(schema[key])}" for key, sign in LIMITS.items() if key in schema)
    return f"{name} {' and '.join(limits)}".strip()


def _limit(number: float) -> str:
    return f"{number:,.0f}" if 1 <= abs(number) < 1e10 and number % 1 == 0 else f"{number:g}"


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
