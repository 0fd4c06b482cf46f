"""Objects that a program passes to a run, such as a fitted model. A suite names them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pickle import PicklingError
from typing import Any

import cloudpickle
from pydantic_core import CoreSchema, core_schema

from harness.errors import InputError, first_line
from harness.utils.code_hash import is_library, modules_in

_objects: ContextVar[Mapping[str, object]] = ContextVar("objects")


@contextmanager
def giving(objects: Mapping[str, object]) -> Iterator[None]:
    """Makes these objects known to the suites that are read inside."""
    token = _objects.set(objects)
    try:
        yield
    finally:
        _objects.reset(token)


@dataclass(frozen=True, eq=False)
class Given:
    """The type of a parameter that names such an object."""

    name: str
    value: Any

    @cached_property
    def modules(self) -> frozenset[str]:
        try:
            return modules_in(self.value)
        except Exception as error:  # each type refuses in its own way
            raise InputError(f"'{self.name}' cannot be copied ({first_line(error)}).") from error

    @cached_property
    def content(self) -> str:
        """A hash of its state, and of any function or class that has no file, such as a lambda."""
        if all(map(is_library, self.modules)):
            with suppress(PicklingError):
                return str(import_module("joblib").hash(self.value))[:12]  # alike in any process
        return hashlib.sha256(cloudpickle.dumps(self.value)).hexdigest()[:12]

    def __deepcopy__(self, memo: object) -> "Given":  # every fit copies its method
        return self

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls._named, core_schema.str_schema())

    @classmethod
    def _named(cls, name: str) -> "Given":
        if name not in (objects := _objects.get({})):
            raise InputError(
                f"there is no object '{name}'. Run this suite from Python, with "
                f"harness.run_suite(..., objects={{'{name}': ...}})."
            )
        return cls(name, objects[name])
