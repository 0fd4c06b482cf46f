"""YAML 1.2 within limits that make any text quick to read or to refuse."""

from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from harness.errors import InputError

LARGEST = 128 * 2**10  # bytes
DEEPEST = 32
MOST_VALUES = 100_000  # with every alias written out

TOO_DEEP = f"it is nested more than {DEEPEST} deep, or an alias contains itself."


class Typed:
    """A number that remembers its spelling, in case text was meant: 695e0514 is a revision."""

    text: str


class TypedInt(Typed, int):
    pass


class TypedFloat(Typed, float):
    pass


def parse(text: bytes | str) -> tuple[Any, Node | None]:
    """The content, and the same with positions. Raises YAMLError for what is no YAML."""
    if len(text) > LARGEST:
        raise InputError(f"it is larger than {LARGEST >> 10} KiB. Say more with 'grid'.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if (tree := yaml.compose(text)) is None:
            return None, None
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error

    @cache
    def size(node: Node, depth: int) -> int:
        if depth > DEEPEST:
            raise InputError(TOO_DEEP)
        inner = node.value if not isinstance(node, ScalarNode) else ()
        if isinstance(node, MappingNode):
            inner = (part for pair in inner for part in pair)
        return 1 + sum(size(part, depth + 1) for part in inner)

    if size(tree, 0) > MOST_VALUES:
        raise InputError(f"with its aliases written out, it has over {MOST_VALUES:,} values.")
    return yaml.constructor.construct_document(tree), tree


class _Constructor(SafeConstructor):
    def number(self, node: ScalarNode) -> object:
        value = SafeConstructor.yaml_constructors[str(node.tag)](self, node)
        if str(value) == node.value:
            return value
        typed: Typed = TypedInt(value) if isinstance(value, int) else TypedFloat(value)
        typed.text = node.value
        return typed


for _tag in ("int", "float"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.number)
# No key of a suite takes a date, and a name may look like one.
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
