"""Finding methods and threat models, and the source code that their results depend on."""

import sys
import traceback
import uuid
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from harness.cache import digest, digest_files
from harness.errors import InputError, first_line, require_file
from harness.progress import console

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
    """That of the installed module, if this is the same code."""
    installed = sys.modules.get(path.stem)
    own = path.rglob("*.py") if path.is_dir() else [path]
    if installed and digest_files(sources(installed)) == digest_files(own):
        return path.stem
    return f"harness_plugin_{digest(str(path.resolve()))}"


def load_file(path: Path, name: str | None = None) -> ModuleType:
    """A Python file, or the folder of a package. A worker gives it the name that the run did."""
    package, file = (path, path / "__init__.py") if path.is_dir() else (None, path)
    require_file(file, ".py")
    if (found := module_name(path)) == path.stem:
        return sys.modules[found]
    module, path = ModuleType(name or found), file
    module.__file__ = str(path)
    if package:
        module.__path__, module.__package__ = [str(package)], module.__name__
        for stale in [name for name in sys.modules if name.startswith(f"{module.__name__}.")]:
            del sys.modules[stale]
    sys.modules[module.__name__] = module
    try:
        # From source: a .pyc is checked by size and whole seconds, and can outlive a quick edit.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(
            f"{path}:{line} does not load ({type(error).__name__}: {first_line(error)}). "
            "Mend it, or take it out of the suite."
        ) from error
    return module


def source_digest(*classes: type) -> str:
    """A hash of the packages that define these classes, and of the harness that runs them."""
    tops = {base.__module__.partition(".")[0] for cls in classes for base in cls.__mro__}
    packages = tops - sys.stdlib_module_names - {"pydantic"} | {"harness", *BUILT_IN}
    files = [sources(import_module(name)) for name in packages]
    # A notebook's cells have no file to tell when they change, so nothing of theirs is reused.
    return digest_files(file for own in files for file in own) if all(files) else uuid.uuid4().hex


def sources(module: ModuleType) -> list[Path]:
    if not hasattr(module, "__path__"):
        return [path] if (path := Path(getattr(module, "__file__", None) or "")).is_file() else []
    # What only shows results cannot change one.
    shown = {"cli", "leaderboard", "submitting"} if module.__name__ == "harness" else set()
    return [
        file
        for folder in map(Path, module.__path__)
        for file in folder.rglob("*.py")
        if file.relative_to(folder).parts[0] not in shown
    ]
