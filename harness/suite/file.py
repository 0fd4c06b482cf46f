"""Finds and reads a suite's YAML file, and adds line numbers to its errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from harness.errors import InputError, first_line, located, suggest
from harness.suite.overrides import Override, apply_override
from harness.suite.yaml_text import MAX_BYTES, parse


def bundled_suites() -> dict[str, Path]:
    paths = (Path(str(file)) for file in files("harness.suites").iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".yaml"}


@cache
def bundled_boards() -> dict[str, Path]:
    """The bundled suites, by the name of the board that each gives."""
    return {parse(path.read_bytes())[0]["name"]: path for path in bundled_suites().values()}


def find_suite(name: str) -> Path:
    """A file, or else a bundled suite by its own name or by its board's."""
    path = Path(name).expanduser()
    bundled = bundled_suites()
    if path.is_file():
        return path
    if name.removesuffix(".yaml") in bundled:
        return bundled[name.removesuffix(".yaml")]
    if name in (boards := bundled_boards()):
        return boards[name]
    choices = [*bundled, *boards, *(str(file) for file in path.parent.glob("*.y*ml"))]
    raise InputError(f"{name}: no such file or bundled suite. {suggest(name, choices)}")


def input_error(error: ValidationError) -> InputError:
    """Rewords pydantic's first error as an InputError."""
    detail = error.errors()[0]
    at = detail["loc"]
    if isinstance(own := detail.get("ctx", {}).get("error"), InputError):
        return InputError(str(own), *at, *own.at)
    if detail["type"] == "missing" and isinstance(at[-1], int):
        return InputError(f"{at[-2]}: {detail['input']!r:.60} is too short.", *at[:-1])
    if detail["type"] == "missing":
        return InputError(f"the key '{at[-1]}' is missing. Add it.", *at[:-1])
    key = next((f"{key}: " for key in reversed(at) if isinstance(key, str)), "")
    wanted = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] == "model_type":
        wanted = "should be a mapping, as in {key: value}"
    return InputError(f"{key}{detail['input']!r:.60} is not allowed: {wanted}.", *at)


@dataclass(frozen=True)
class SuiteFile:
    path: Path
    content: dict[str, Any]
    tree: Node  # the content, with line numbers
    overrides: tuple[Override, ...] = ()
    base: "SuiteFile | None" = None  # the suite that it extends
    one_of_several: bool = False  # it stands for one of the file's threat models

    @classmethod
    def read(cls, path: Path, seen: tuple[Path, ...] = ()) -> "SuiteFile":
        try:
            with path.open("rb") as source:
                content, tree = parse(source.read(MAX_BYTES + 1))
        except InputError as error:
            raise InputError(f"{path} is past a limit: {error}") from error
        except MarkedYAMLError as error:
            raise InputError(
                f"{path}:{error.problem_mark.line + 1}: not valid YAML: {error.problem}. "
                "Check the brackets and indentation (spaces only) here and just above."
            ) from error
        except (OSError, TypeError, ValueError, YAMLError) as error:
            raise InputError(
                f"{path} cannot be read ({first_line(error)}). Save it as YAML, in UTF-8."
            ) from error
        if not (tree and isinstance(content, dict)):
            raise InputError(
                f"{path}:1: not a suite. It needs the keys name, dataset, threat_model and methods."
            )
        file = cls(path, content, tree)
        return file._extended(seen) if "extends" in content else file

    def _extended(self, seen: tuple[Path, ...]) -> "SuiteFile":
        """Fills in missing keys from the suite that this one extends."""
        own = dict(self.content)
        name = str(own.pop("extends"))
        with self.blamed(), located("extends"):
            beside = self.path.parent / Path(name).expanduser()
            other = beside if beside.is_file() else find_suite(name)
            if other.resolve() in (seen := (*seen, self.path.resolve())):
                raise InputError(f"{other} extends itself. Remove one 'extends'.")
        base = SuiteFile.read(other, seen)
        inherited = base.content
        if own.keys() & {"seed", "seeds"}:
            inherited = {k: v for k, v in inherited.items() if k not in ("seed", "seeds")}
        return replace(self, content=inherited | own, base=base)

    @property
    def folders(self) -> list[Path]:
        """Where its relative paths start: beside it, or else beside a suite that it extends."""
        inherits = self.base and self.base.path not in bundled_suites().values()
        return [self.path.parent, *(self.base.folders if self.base and inherits else [])]

    def overridden(self, texts: Sequence[str]) -> "SuiteFile":
        content, overrides = self.content, list(self.overrides)
        for text in texts:
            content, override = apply_override(content, text)
            overrides.append(override)
        return replace(self, content=content, overrides=tuple(overrides))

    def by_threat(self) -> list["SuiteFile"]:
        """A suite for each threat model, which may have `examples` of its own. A method's `under`
        lists the kinds that it runs under.
        """
        threats, methods = self.content.get("threat_model"), self.content.get("methods")
        if not (isinstance(threats, list) and threats):
            return [self]
        kinds = [str(t.get("kind") if isinstance(t, dict) else t) for t in threats]
        with self.blamed():
            for place, entry in enumerate(methods if isinstance(methods, list) else ()):
                under = entry.get("under", []) if isinstance(entry, dict) else []
                if not isinstance(under, list) or any(kind not in kinds for kind in under):
                    message = (
                        f"'under' lists some of the suite's threat models: {', '.join(kinds)}."
                    )
                    raise InputError(message, "methods", place, "under")
        files = []
        for place, (kind, threat) in enumerate(zip(kinds, threats, strict=True)):
            suffix = kind if kinds.count(kind) == 1 else f"{kind}-{place + 1}"
            own = {"threat_model": threat}
            if isinstance(threat, dict) and "examples" in threat:
                own = {"threat_model": (threat := dict(threat)), "examples": threat.pop("examples")}
            own |= {"name": f"{self.content['name']}-{suffix}"} if "name" in self.content else {}
            files.append(replace(self, content=self.content | own, one_of_several=True))
        return files

    def changes(self) -> list[str]:
        """A note that names the overridden keys. It omits values, which may be local paths."""
        keys = ", ".join(override.text.partition("=")[0] for override in self.overrides)
        return [f"Changed on the command line: {keys}."] if keys else []

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts this file's name and line in front of the input errors raised inside."""
        try:
            yield
        except (InputError, ValidationError) as error:
            cause = input_error(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{self._origin(cause.at)}: {cause}") from error

    def _origin(self, at: Sequence[str | int]) -> str:
        for override in reversed(self.overrides):
            # Blame an override if the error is in its value, or in a method that it changed.
            depths = ((place, min(len(place), max(len(at), 3))) for place in override.places)
            if any(tuple(map(str, at[:depth])) == place[:depth] for place, depth in depths):
                return f"--set {override.text}"
        return f"{self.path}:{self._line(at)}"

    def _line(self, at: Sequence[str | int]) -> int:
        """The line of the deepest part of the path that the file has."""
        node, mark = self.tree, self.tree.start_mark
        for step in at:
            children = {}
            if isinstance(node, MappingNode):
                children = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, SequenceNode):
                children = {str(i): (item, item) for i, item in enumerate(node.value)}
            if str(step) not in children:
                break
            start, node = children[str(step)]
            mark = start.start_mark
        return int(mark.line) + 1
