"""Loads the built-in and installed plugins, and those that a suite names by path."""

import sys
import traceback
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from harness.errors import InputError, first_line, require_file
from harness.utils.cache import digest, digest_files
from harness.utils.code_hash import READ_ON_IMPORT, forget, sources
from harness.utils.progress import console
from harness.utils.reads import recording_reads

ENTRY_POINT = "harness.plugins"
BUILT_IN = ("harness.threat_models", "harness.methods")


@cache
def load_installed() -> None:
    for name in BUILT_IN:
        import_module(name)
    for entry in entry_points(group=ENTRY_POINT):
        try:
            entry.load()
        except (Exception, SystemExit) as error:  # one broken package must not stop the others
            console.print(f"warning: skipped the plugin '{entry.name}' ({first_line(error)})")


def module_name(path: Path) -> str:
    """The module name for a plugin: the installed module's, if it has the same code."""
    installed = sys.modules.get(path.stem)
    own = path.rglob("*.py") if path.is_dir() else [path]
    if installed and digest_files(sources(installed)) == digest_files(own):
        return path.stem
    return f"harness_plugin_{digest(str(path.resolve()))}"


def load_file(path: Path, name: str | None = None) -> ModuleType:
    """Imports a Python file or a package folder. Workers pass the `name` that the run used."""
    package, file = (path, path / "__init__.py") if path.is_dir() else (None, path)
    require_file(file, ".py")
    if (found := module_name(path)) == path.stem:
        return sys.modules[found]
    module, path = ModuleType(name or found), file
    module.__file__ = str(path)
    if package:
        module.__path__, module.__package__ = [str(package)], module.__name__
    forget({module.__name__})
    sys.modules[module.__name__] = module
    try:
        # From source: a .pyc is checked by size and whole seconds, and can outlive a quick edit.
        with recording_reads() as opened:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(
            f"{path}:{line} does not load ({type(error).__name__}: {first_line(error)}). "
            "Fix it, or take it out of the suite."
        ) from error
    data = {state[1] for name, state in opened.read.items() if not name.endswith(".py")}
    setattr(module, READ_ON_IMPORT, data)
    return module
