"""Hashes of code that ignore comments, docstrings and layout, and the code that a job uses."""

import ast
import hashlib
import io
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

# Distributions that can move a number, by import name. The first three can move any.
NUMERICAL = {
    **{name: name for name in ("torch", "numpy", "scipy", "timm", "torchvision", "transformers")},
    **{name: name for name in ("xgboost", "lightgbm")},
    **{"sklearn": "scikit-learn", "ot": "pot", "PIL": "pillow"},
    **{"diffusers": "diffusers", "sentence_transformers": "sentence-transformers"},
}
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)
ALWAYS_USED = ("torch", "numpy", "scipy")
# These word messages and write files. They cannot change a result.
WITHOUT_EFFECT = {
    *("harness.errors", "harness.utils.files", "harness.utils.progress"),
    *("harness.results.store", "harness.utils.code_hash", "harness.utils.plugins"),
    *("harness.utils.checksums", "harness.utils.reads", "harness.results.publishing"),
}
READ_ON_IMPORT = "__read_on_import__"  # of a plugin: the hashes of the files that it opened

_hashed: dict[str, tuple[ModuleType, set[str]]] = {}  # the user's modules, as first seen


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's bytes or, for Python source, of its code."""
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # the loader reports those
            return source_hash(path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _own_hash(path: Path) -> str:
    return source_hash(_own_source(path))


def _own_source(path: Path) -> bytes:
    """Every plan hashes hundreds of the harness's own files, which seldom change."""
    return _read(path, (state := path.stat()).st_mtime_ns, state.st_size)


@cache
def _read(path: Path, *state: int) -> bytes:
    return path.read_bytes()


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


def modules_in(value: object) -> frozenset[str]:
    """The modules that define the classes and functions of which an object is made."""
    found: set[str] = set()

    class Visitor(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: object) -> Any:
            if isinstance(part, type | FunctionType):
                found.add(str(part.__module__))
            return super().reducer_override(part)

    Visitor(io.BytesIO()).dump(value)
    return frozenset(found)


def sources(module: ModuleType) -> list[Path]:
    """The module's file, or every Python file of a package."""
    if hasattr(module, "__path__"):
        return [file for folder in map(Path, module.__path__) for file in folder.rglob("*.py")]
    return [path] if (path := Path(getattr(module, "__file__", None) or "")).is_file() else []


def code_used(
    modules: Iterable[str], called: Iterable[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """The hashes of these modules and of all that they import, and the versions of libraries.

    Those that are `called` count as if they were imported, so a library counts by its version.
    """
    files, versions = _closure(modules, called)
    hashes: set[str] = set()
    for name, own in files.items():
        # A notebook's cells have no file to tell when they change, so nothing of theirs is reused.
        hash_of = _own_hash if name.startswith("harness.") else file_hash
        hashes |= (found := set(map(hash_of, own)) or {uuid.uuid4().hex})
        if not name.startswith("harness.") and (module := sys.modules.get(name)):
            hashes |= vars(module).get(READ_ON_IMPORT, set())
            if _hashed.get(name, [None])[0] is not module:
                _hashed[name] = module, found
    return sorted(hashes), versions


@cache  # until the next suite is read
def code_hash(modules: frozenset[str], called: frozenset[str] = frozenset()) -> str:
    return hashlib.sha256(repr(code_used(modules, called)).encode()).hexdigest()[:32]


def users_files(modules: Iterable[str], called: Iterable[str] = ()) -> list[Path]:
    """Those of the files behind `code_used` that are not the harness's."""
    files = _closure(modules, called)[0]
    return sorted(path for name in files if not name.startswith("harness.") for path in files[name])


def is_library(name: str) -> bool:
    """Whether a module is Python's own, or was installed as a copy, and so has a version."""
    top = name.partition(".")[0]
    return top in sys.stdlib_module_names or top in NUMERICAL or bool(_installed_version(top))


def forget_edited() -> None:
    """Makes Python import the user's edited modules again, and those that import them."""
    seen = {name: _hashed.pop(name) for name in [*_hashed] if name != "__main__"}
    seen = {name: own for name, own in seen.items() if sys.modules.get(name) is own[0]}
    edited = {
        name
        for name, (module, hashes) in seen.items()
        if (files := sources(module)) and set(map(file_hash, files)) != hashes
    }
    stale = {name for name in seen if edited and edited & _closure([name], ())[0].keys()}
    _hashed.update({name: own for name, own in seen.items() if name not in stale})
    forget(stale)


def forget(packages: set[str]) -> None:
    code_hash.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


def _closure(
    modules: Iterable[str], called: Iterable[str]
) -> tuple[dict[str, list[Path]], dict[str, str]]:
    """A user's package counts whole, as it may import its parts in ways that cannot be followed."""
    files, versions = dict[str, list[Path]](), dict[str, str]()
    waiting = {name if name.startswith("harness.") else name.partition(".")[0] for name in modules}

    def follow(imported: Iterable[str], by_the_harness: bool) -> None:
        for name in imported:
            top = name.partition(".")[0]
            if top == "harness":
                waiting.update([name] if name != top and _file(name) else [])
            elif top in NUMERICAL:
                versions[top] = _version(top)
            elif by_the_harness or top in sys.stdlib_module_names:
                continue
            elif installed := _installed_version(top):
                versions[top] = installed
            elif top in sys.modules or _located(top):
                waiting.add(top)

    follow([*ALWAYS_USED, *called], False)
    while new := waiting - WITHOUT_EFFECT - files.keys():
        for name in new:
            files[name] = sources(_located(name) or ModuleType(name))
            own = name.startswith("harness.")
            for file in files[name]:
                follow(_imports(_own_source(file) if own else file.read_bytes()), own)
    return files, dict(sorted(versions.items()))


def _located(name: str) -> ModuleType | None:
    """The module, or an empty one that says where it would be imported from."""
    if name in sys.modules:
        return sys.modules[name]
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            module = ModuleType(name)
            module.__file__ = spec.origin
            if spec.submodule_search_locations is not None:
                module.__path__ = list(spec.submodule_search_locations)
            return module
    return None


def _installed_version(top: str) -> str:
    """Empty for an editable install, whose code changes while its version stays."""
    known = vars(_located(top) or ModuleType(top))
    place = next(iter(known.get("__path__") or ()), known.get("__file__"))
    return _version(top) if place and any(Path(place).parent.glob("*.dist-info")) else ""


@cache
def _version(top: str) -> str:
    with suppress(PackageNotFoundError):
        return version(NUMERICAL.get(top, top))
    return " ".join(sorted(map(version, _distributions().get(top, ())))) if _located(top) else ""


_distributions = cache(packages_distributions)  # slow, so only for names that differ


@cache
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
