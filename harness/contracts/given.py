"""Objects that a program passes to a run, such as a fitted model. A suite names them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_core import CoreSchema, core_schema

from harness.errors import InputError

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
