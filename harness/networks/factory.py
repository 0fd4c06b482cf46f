"""A network that the user's own code builds."""

import os
import sys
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
from harness.utils.code_hash import forget, users_files
from harness.utils.plugins import load_file

_beside: dict[str, set[str]] = {}  # the last factory's folder, and the modules found in it


class Factory(OwnNetwork, kind="factory"):
    """What `module:function` returns, where the module lies beside the suite or is installed."""

    function: str = Field(pattern=r"^.+:\w+$")
    """The function that returns the torch module, written `module:function`."""
    args: dict[str, Any] = Field({})
    """Keyword arguments for that function."""
    _folder: Path = PrivateAttr(default_factory=Path)
    _module: str = PrivateAttr("")  # known once it has been called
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

    def called_modules(self) -> frozenset[str]:
        return frozenset(filter(None, [self._module]))

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        module_name, _, name = self.function.rpartition(":")
        with _imported(module_name, self._folder) as module:
            if not callable(function := getattr(module, name, None)):
                names = (key for key, value in vars(module).items() if callable(value))
                raise InputError(f"there is no function {self.function}. {suggest(name, names)}")
            try:
                body = function(**self.args)
            except Exception as error:  # the user's code
                cause = f"{type(error).__name__}: {first_line(error)}"
                raise InputError(f"{self.function} failed ({cause}).") from error
            self._module, code = module.__name__, users_files((), [module.__name__])
        if not isinstance(body, nn.Module):
            raise InputError(f"{self.function} must return a torch.nn.Module, not {type(body)}.")
        named = filter(os.path.isfile, map(str, self.args.values()))
        self._read = [*code, *map(Path, named)]
        return body, None

    def evidence(self, network: nn.Module, sample: Tensor) -> list[object]:
        return [digest_files(self._read), *super().evidence(network, sample)]


@contextmanager
def _imported(name: str, folder: Path) -> Iterator[ModuleType]:
    """Import a module as a script would."""
    file = folder / Path(f"{name.removesuffix('.py')}.py").expanduser()
    home = str(file.parent if "/" in name else folder)
    # Two projects may each have a model.py, and the second must not get the first one's.
    for other in _beside.keys() - {home}:
        forget(_beside.pop(other))
    invalidate_caches()
    before = set(sys.modules)
    sys.path.insert(0, home)
    try:
        is_file = name.endswith(".py") or ("." not in name and file.exists())
        yield load_file(file) if is_file else import_module(name)
    except ImportError as error:
        raise InputError(
            f"'{name}' cannot be imported ({first_line(error)}). "
            "Put it beside the suite, or install it."
        ) from error
    finally:
        sys.path.remove(home)
        here = {path.name.partition(".")[0] for path in Path(home).glob("*")}
        _beside.setdefault(home, set()).update(here & sys.modules.keys() - before)
