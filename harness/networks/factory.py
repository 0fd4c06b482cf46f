"""A network that the user's own code builds."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator
from torch import nn

from harness.errors import InputError, first_line, suggest
from harness.networks.network import Network, Statistics
from harness.plugins import load_file, sources


class Factory(Network, kind="factory"):
    """What `module:function` returns, where the module lies beside the suite or is installed."""

    has_weights = True  # the function may load them

    function: str = Field(pattern=r"^[^:]+:\w+$")
    args: dict[str, Any] = Field({})
    _folder: Path = PrivateAttr(default_factory=Path)

    @model_validator(mode="after")
    def _remember_folder(self, info: ValidationInfo) -> "Factory":
        self._folder = Path(info.context or self._folder).resolve()
        return self

    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        name = self.function.partition(":")[2]
        with self._module() as module:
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
        return body, None

    def sources(self) -> list[Path]:
        """The function's file or package, and what has been imported from beside it."""
        with self._module() as module:
            own = sources(sys.modules[module.__name__.partition(".")[0]])
        homes = {self._folder, Path(module.__file__ or "").parent}
        neighbours = [
            Path(file)
            for name, loaded in list(sys.modules.items())
            if isinstance(file := getattr(loaded, "__dict__", {}).get("__file__"), str)
            and (top := name.partition(".")[0]) != "harness"
            and any(file.startswith(str(home / top)) for home in homes)
        ]
        return [*own, *filter(Path.is_file, neighbours)]

    @contextmanager
    def _module(self) -> Iterator[ModuleType]:
        """The module, which may import its neighbours as a script would."""
        name = self.function.partition(":")[0]
        file = self._folder / Path(f"{name.removesuffix('.py')}.py").expanduser()
        sys.path.insert(0, str(file.parent))
        try:
            yield load_file(file) if file.exists() or name.endswith(".py") else import_module(name)
        except ImportError as error:
            raise InputError(
                f"'{name}' cannot be imported ({first_line(error)}). "
                "Put it beside the suite, or install it."
            ) from error
        finally:
            sys.path.remove(str(file.parent))
