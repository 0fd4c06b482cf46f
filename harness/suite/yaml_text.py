"""Parses YAML 1.2, with limits on size and depth so that no input takes long."""

from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from harness.errors import InputError

MAX_BYTES = 128 * 2**10  # bytes
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out

TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep, or an alias contains itself."


class Spelled:
    """A number that remembers its spelling, in case text was meant: 695e0514 is a revision."""

    text: str


class SpelledInt(Spelled, int):
    pass


class SpelledFloat(Spelled, float):
    pass


def parse(text: bytes | str) -> tuple[Any, Node | None]:
    """Returns the content, and a tree with line numbers. Raises YAMLError for invalid YAML."""
    if len(text) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 10} KiB. Say more with 'grid'.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if (tree := yaml.compose(text)) is None:
            return None, None
    except RecursionError as error:
        raise InputError(TOO_DEEP) from error

    @cache
    def size(node: Node, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        inner = node.value if not isinstance(node, ScalarNode) else ()
        if isinstance(node, MappingNode):
            inner = (part for pair in inner for part in pair)
        return 1 + sum(size(part, depth + 1) for part in inner)

    if size(tree, 0) > MAX_VALUES:
        raise InputError(f"with its aliases written out, it has over {MAX_VALUES:,} values.")
    return yaml.constructor.construct_document(tree), tree


class _Constructor(SafeConstructor):
    def number(self, node: ScalarNode) -> object:
        value = SafeConstructor.yaml_constructors[str(node.tag)](self, node)
        if str(value) == node.value:
            return value
        spelled: Spelled = SpelledInt(value) if isinstance(value, int) else SpelledFloat(value)
        spelled.text = node.value
        return spelled


for _tag in ("int", "float"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.number)
# No key of a suite takes a date, and a name may look like one.
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
