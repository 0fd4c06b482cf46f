"""A network that the user's own code builds."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator
from torch import Tensor, nn

from harness.contracts.kinds import suite_folders
from harness.errors import InputError, first_line, suggest
from harness.networks.network import Statistics
from harness.networks.own import OwnNetwork
from harness.utils.cache import digest_files
from harness.utils.code_hash import NUMERICAL, sources
from harness.utils.plugins import load_file

_users_modules: set[str] = set()  # what the last factory imported, other than libraries


class Factory(OwnNetwork, kind="factory"):
    """What `module:function` returns, where the module lies beside the suite or is installed."""

    function: str = Field(pattern=r"^.+:\w+$")
    """The function that returns the torch module, written `module:function`."""
    args: dict[str, Any] = Field({})
    """Keyword arguments for that function."""
    _folder: Path = PrivateAttr(default_factory=Path)
    _read: list[Path] = PrivateAttr(default_factory=list)  # the files that the last call used

    @model_validator(mode="after")
    def _remember_folder(self, info: ValidationInfo) -> "Factory":
        self._folder = (suite_folders(info)[0] if info.context else self._folder).resolve()
        return self

    def params(self, defaults: bool = True) -> dict[str, Any]:
        path = Path(self.function)
        shown = "/".join(path.parts[-2:]) if path.is_absolute() else self.function
        return super().params(defaults) | {"function": shown}

    def files(self) -> list[Path]:
        return [*super().files(), *self._read]

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        module_name, _, name = self.function.rpartition(":")
        with _imported(module_name, self._folder) as (module, code):
            if not callable(function := getattr(module, name, None)):
                names = (key for key, value in vars(module).items() if callable(value))
                raise InputError(f"there is no function {self.function}. {suggest(name, names)}")
            try:
                body = function(**self.args)
            except Exception as error:  # the user's code
                cause = f"{type(error).__name__}: {first_line(error)}"
                raise InputError(f"{self.function} failed ({cause}).") from error
        if not isinstance(body, nn.Module):
            raise InputError(f"{self.function} must return a torch.nn.Module, not {type(body)}.")
        named = filter(os.path.isfile, map(str, self.args.values()))
        self._read = [*code, *map(Path, named)]
        return body, None

    def evidence(self, network: nn.Module, sample: Tensor) -> list[object]:
        return [digest_files(self._read), *super().evidence(network, sample)]


@contextmanager
def _imported(name: str, folder: Path) -> Iterator[tuple[ModuleType, list[Path]]]:
    """Import a module as a script would. Yield it and a list that gets its files on exit."""
    # Two projects may each have a model.py, and the second must not get the first one's.
    while _users_modules:
        sys.modules.pop(_users_modules.pop(), None)
    invalidate_caches()
    file = folder / Path(f"{name.removesuffix('.py')}.py").expanduser()
    before, code = set(sys.modules), list[Path]()
    sys.path.insert(0, home := str(file.parent if "/" in name else folder))
    try:
        is_file = name.endswith(".py") or ("." not in name and file.exists())
        module = load_file(file) if is_file else import_module(name)
        yield module, code
    except ImportError as error:
        raise InputError(
            f"'{name}' cannot be imported ({first_line(error)}). "
            "Put it beside the suite, or install it."
        ) from error
    finally:
        sys.path.remove(home)
        new = {key for key in sys.modules if key.partition(".")[0] not in before}
        files = {key: path for key in new if (path := _users_file(sys.modules[key]))}
        tops = {key.partition(".")[0] for key in files}  # a folder may have no __init__.py
        _users_modules.update(key for key in new if key.partition(".")[0] in tops)
    top = module.__name__.partition(".")[0]
    # A numerical library is too large to parse, and a job's key holds its version.
    code += sorted({*files.values(), *sources(module if top in NUMERICAL else sys.modules[top])})


def _users_file(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
    library = {"site-packages", "dist-packages"} & set(file.parts)
    standard = file.is_relative_to(sysconfig.get_path("stdlib"))
    return file if file.suffix == ".py" and file.is_file() and not (library or standard) else None
