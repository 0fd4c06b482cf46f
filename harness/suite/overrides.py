"""`--set PATH=VALUE`: changing a suite from the command line."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from harness.errors import InputError, suggest
from harness.suite.yaml_text import parse

Place = tuple[str, ...]


@dataclass(frozen=True)
class Override:
    text: str
    places: list[Place]  # where it put its value


def apply_override(content: dict[str, Any], text: str) -> tuple[dict[str, Any], Override]:
    path, equals, written = text.partition("=")
    steps = path.strip().split(".")
    override = Override(text, [])
    try:
        if not (equals and all(steps)):
            raise InputError("write it as PATH=VALUE, as in audit.examples=10.")
        return _put(content, steps, read_value(written), (), override.places), override
    except InputError as error:
        raise InputError(f"--set {text}: {error}") from error


def read_value(written: str) -> Any:
    """Parses a YAML value from the command line. Paths start at the working folder."""
    try:
        return _from_here(parse(written)[0])
    except InputError:
        raise
    except (TypeError, ValueError, YAMLError) as error:
        raise InputError(f"'{written}' is not valid YAML. Check its brackets.") from error


def _from_here(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_here(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_from_here, value))
    if not (isinstance(value, str) and set(value) & {".", "/"}):
        return value
    file = re.sub(r"(?<=\.py):\w+$", "", value)  # a factory is FILE.py:FUNCTION
    # Not resolved: a link's name may be all that tells the file's format.
    return str(Path(value).absolute()) if os.path.exists(file) else value  # noqa: PTH110


def _put(node: Any, steps: list[str], value: Any, at: Place, places: list[Place]) -> Any:
    """Returns a copy with the value set. It copies because YAML aliases share objects."""
    if not steps:
        places.append(at)
        return value
    step, *rest = steps
    if isinstance(node, list):
        chosen = _items(node, step, at)
        return [
            _put(item, rest, value, (*at, str(i)), places) if i in chosen else item
            for i, item in enumerate(node)
        ]
    if node is None:  # a key that the suite leaves to its default
        node = {}
        places.append(at)
    if not isinstance(node, dict):
        raise InputError(f"{'.'.join(at)} is {node!r}, and has no '{step}'.")
    node = dict(node)
    if isinstance(grid := node.get("grid"), dict) and step in grid:
        if rest:
            return _put(node, ["grid", step, "*", *rest], value, at, places)
        node["grid"] = {key: values for key, values in grid.items() if key != step}
    node[step] = _put(node.get(step), rest, value, (*at, step), places)
    return node


def _items(items: list[Any], step: str, at: Place) -> list[int]:
    """The list positions that a step selects: by position, by kind, or * for all."""
    kinds = [str(item.get("kind", "*")) if isinstance(item, dict) else "*" for item in items]
    if chosen := [i for i, kind in enumerate(kinds) if step in ("*", str(i), kind)]:
        return chosen
    name = ".".join(at)
    raise InputError(
        f"{name} is a list of {len(items)}, with no item '{step}'. Name one by its position from 0 "
        f"or its kind, or all as in '{name}.*.{step}'. {suggest(step, {'*', *kinds})}"
    )
