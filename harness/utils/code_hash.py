"""Hashes of code that ignore comments, docstrings and layout, and the code that a job uses."""

import ast
import hashlib
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

# Distributions that can move a number, by import name. The first three can move any.
NUMERICAL = {
    **{name: name for name in ("torch", "numpy", "scipy", "timm", "torchvision", "transformers")},
    **{name: name for name in ("xgboost", "lightgbm")},
    **{"sklearn": "scikit-learn", "ot": "pot"},
}
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)
ALWAYS_USED = ("torch", "numpy", "scipy")
# These word messages and write files. They cannot change a result.
WITHOUT_EFFECT = {
    *("harness.errors", "harness.utils.files", "harness.utils.progress"),
    *("harness.results.store", "harness.utils.code_hash", "harness.utils.plugins"),
}


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's bytes or, for Python source, of its code."""
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # the loader reports those
            return source_hash(path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def source_hash(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, DOCUMENTED):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def modules_of(classes: Iterable[type]) -> frozenset[str]:
    """The modules that define these classes and their bases."""
    names = {base.__module__ for cls in classes for base in cls.__mro__}
    libraries = {*sys.stdlib_module_names, "pydantic"}
    return frozenset(name for name in names if name.partition(".")[0] not in libraries)


def sources(module: ModuleType) -> list[Path]:
    """The module's file, or every Python file of a package."""
    if hasattr(module, "__path__"):
        return [file for folder in map(Path, module.__path__) for file in folder.rglob("*.py")]
    return [path] if (path := Path(getattr(module, "__file__", None) or "")).is_file() else []


def code_used(modules: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """The hashes of these modules and of all that they import from the harness; and the versions
    of the numerical libraries that any of those import.

    A plugin's package counts whole, since it may import its parts in ways that cannot be followed.
    """
    waiting, seen, hashes = set(modules), set[str](), set[str]()
    while waiting:
        seen.add(name := waiting.pop())
        top = name.partition(".")[0]
        files = sources(import_module(name if top == "harness" else top))
        # A notebook's cells have no file to tell when they change, so nothing of theirs is reused.
        hashes.update(map(file_hash, files) if files else [uuid.uuid4().hex])
        imported = {module for file in files for module in _imports(file.read_bytes())}
        waiting |= {m for m in imported if m.startswith("harness.") and _file(m)} - seen
        waiting -= WITHOUT_EFFECT
        seen |= {m.partition(".")[0] for m in imported} & NUMERICAL.keys()
    used = sorted(NUMERICAL[name] for name in NUMERICAL.keys() & {*seen, *ALWAYS_USED})
    return sorted(hashes), {library: _version(library) for library in used}


@cache
def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:  # it is imported only where it is needed
        return ""


def _file(module: str) -> Path | None:
    with suppress(ImportError, ValueError):
        spec = find_spec(module)
        return Path(spec.origin) if spec and spec.origin else None
    return None


@cache
def _imports(source: bytes) -> frozenset[str]:
    """The modules that define what this source imports."""
    found: set[str] = set()
    with suppress(SyntaxError, ValueError):
        nodes = list(ast.walk(ast.parse(source)))
        # `import harness` and `from harness import *` use whatever the source goes on to name.
        named = {n.id for n in nodes if isinstance(n, ast.Name)}
        named |= {n.attr for n in nodes if isinstance(n, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Import):
                found.update(m for alias in node.names for m in _defining(alias.name, named))
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = {alias.name for alias in node.names}
                found.update(_defining(node.module or "", named if "*" in names else names))
    return frozenset(found)


def _defining(module: str, names: set[str]) -> Iterator[str]:
    """Follows names through the harness's packages, which only pass them on."""
    file = _file(module) if module.partition(".")[0] == "harness" else None
    if file is None or file.name != "__init__.py":
        yield module
        return
    for name in names:
        if inner := _exports(file).get(name):
            yield from _defining(f"harness{inner}" if inner[0] == "." else inner, {name})
        elif _file(f"{module}.{name}"):
            yield from _defining(f"{module}.{name}", names)


@cache
def _exports(package: Path) -> dict[str, str]:
    """For each name that a package's `__init__` imports, the module that it comes from."""
    stub = package.with_suffix(".pyi")
    tree = ast.parse((stub if stub.exists() else package).read_bytes())
    return {
        alias.name: "." * node.level + (node.module or "")
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if not _file(f"{node.module}.{alias.name}")
    }
