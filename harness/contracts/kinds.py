"""Objects that a suite declares: frozen, typed, and strict about their keys."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationInfo,
    model_validator,
)
from pydantic_core import to_jsonable_python

from harness.contracts.given import Given
from harness.errors import InputError, suggest
from harness.utils.cache import digest_files
from harness.utils.code_hash import code_hash, modules_of


def suite_folders(info: ValidationInfo) -> list[Path]:
    """The validation context: the suite's folder, then those of the suites that it extends."""
    return info.context if isinstance(info.context, list) else [Path(info.context or "")]


def beside_suite(path: Path, info: ValidationInfo) -> Path:
    places = [folder / path.expanduser() for folder in suite_folders(info)]
    return next(filter(os.path.exists, places), places[0])


SuitePath = Annotated[Path, AfterValidator(beside_suite)]
# `select: oracle` for `select: {kind: oracle}`.
ByName = BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value)
# YAML reads the name of group 3 as a number.
NamedKeys = BeforeValidator(
    lambda value: {str(k): v for k, v in value.items()} if isinstance(value, dict) else value
)


class Declared(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,  # they describe the keys, in the schema and the reference
    )

    keys_beside: ClassVar[tuple[str, ...]] = ()  # keys written next to these, but parsed elsewhere

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        for key, item in value.items():
            if key not in cls.model_fields:
                if cls.model_config["extra"] == "allow":
                    continue
                known = {*cls.model_fields, *cls.keys_beside}
                hint = suggest(key, known) if known else "It takes none."
                if key in cls.keys_beside:
                    hint = "It belongs to the outermost entry: move it there."
                raise InputError(f"unknown key '{key}'. {hint}", key)
            if isinstance(item, bool) and cls.model_fields[key].annotation in (int, float):
                raise InputError(f"{key}: {str(item).lower()} is not allowed: give a number.", key)
        types = {key: field.annotation for key, field in cls.model_fields.items()}
        return {key: _as_text(item, types.get(key)) for key, item in value.items()}


def _as_text(value: object, wanted: Any) -> object:
    """Restores the text of a value that YAML read as a number, such as revision 695e0514."""
    if isinstance(value, int | float) and _only_text(wanted):
        return getattr(value, "text", str(value).lower())
    if isinstance(value, list) and get_origin(wanted) is list:
        return [_as_text(item, get_args(wanted)[0]) for item in value]
    return value


def _only_text(wanted: Any) -> bool:
    if get_origin(wanted) is Annotated:
        return _only_text(get_args(wanted)[0])
    if get_origin(wanted) in (Union, UnionType):
        return all(map(_only_text, get_args(wanted)))
    return wanted in (str, Path, NoneType)


class Kind(Declared):
    """One of a family, chosen in a suite by its `kind` key.

    A family's root is `class Step(Kind, family="feature step")`, and a member is
    `class Pca(Step, kind="pca")`. A field whose type is the root accepts any member.
    """

    kind: ClassVar[str]
    family: ClassVar[str]
    kinds: ClassVar[dict[str, Any]]
    runs_other_code: ClassVar[bool] = False  # it is built in, and calls code that the user names
    families: ClassVar[list[type["Kind"]]] = []
    unlisted: ClassVar[tuple[str, ...]] = ()  # keys that are none of a board's terms while unset

    def __init_subclass__(cls, *, family: str = "", kind: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if family:
            cls.family, cls.kinds = family, {}
            Kind.families.append(cls)
        if kind:
            cls.register_as(kind)

    @classmethod
    def register_as(cls, kind: str) -> None:
        holder = cls.kinds.get(kind, cls)
        if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
            raise InputError(
                f"the {cls.family} '{kind}' exists already, as {holder.__name__}. "
                "Give yours another name."
            )
        cls.kind = kind
        cls.kinds[kind] = cls

    @model_validator(mode="wrap")
    @classmethod
    def _choose_member(
        cls, value: Any, handler: ModelWrapValidatorHandler[Any], info: ValidationInfo
    ) -> Any:
        if "kinds" not in vars(cls) or isinstance(value, cls):
            return handler(value)
        if not isinstance(value, dict) or "kind" not in value:
            hint = suggest(value, cls.kinds) if isinstance(value, str) else "See `harness list`."
            raise InputError(f"a {cls.family} is written {{kind: NAME, ...}}. {hint}")
        options = dict(value)
        kind = str(options.pop("kind"))
        if kind not in cls.kinds:
            raise InputError(f"unknown {cls.family} '{kind}'. {suggest(kind, cls.kinds)}", "kind")
        return cls.kinds[kind].model_validate(options, context=info.context)

    def params(self, defaults: bool = True) -> dict[str, Any]:
        """The parameters, as a suite would write them."""
        return {
            name: _plain(item, defaults)
            for name, item in self
            if name in self.model_fields_set or (defaults and name not in self.unlisted)
        }

    def config(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.params()}

    def files(self) -> list[Path]:
        """The files that it reads. They are copied to a cluster's workers."""
        values = (v for _, item in self for v in (item if isinstance(item, list) else [item]))
        return [file for value in values if isinstance(value, Path) for file in _files(value)]

    def called_modules(self) -> frozenset[str]:
        """The modules that it runs although its own code does not import them."""
        return frozenset[str]().union(*(v.modules for _, v in self if isinstance(v, Given)))

    def downloads(self) -> list[str]:
        """The names of the files that it needs and has not downloaded yet."""
        return []

    @classmethod
    def summary(cls) -> str:
        return " ".join((cls.__doc__ or "").strip().split("\n\n")[0].split())


K = TypeVar("K", bound=Kind)


def find_parts(family: type[K], value: object) -> list[K]:
    """The members of a family within a declared object, itself included."""
    parts: Iterable[object] = ()
    if isinstance(value, Kind):
        parts = (item for _, item in value)
    elif isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    own = [value] if isinstance(value, family) else []
    return own + [member for part in parts for member in find_parts(family, part)]


def paths_in(value: object) -> list[Path]:
    """The files and folders that a declared object's keys name, however deep."""
    if isinstance(value, Declared | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        return [path for item in value for path in paths_in(item)]
    return [value] if isinstance(value, Path) else []


def modules_run(value: object) -> tuple[frozenset[str], frozenset[str]]:
    """The modules that define a declared object and its parts, and those that these call."""
    parts = find_parts(Kind, value)
    return modules_of(map(type, parts)), frozenset[str]().union(
        *(part.called_modules() for part in parts)
    )


def code_of(value: object) -> str:
    """A hash of the code that a declared object runs, and of its libraries' versions.

    With its settings, this is in the key of every job, feature step, `prepare` and network.
    """
    return code_hash(*modules_run(value))


def is_built_in(value: object) -> bool:
    """Whether a declared object runs only the harness's own code, and reads no file."""
    return all(
        type(part).__module__.startswith("harness.") and not (part.runs_other_code or part.files())
        for part in find_parts(Kind, value)
    )


def without_hashes(params: dict[str, Any]) -> dict[str, Any]:
    """Reduces each path among the parameters, which is written as name@hash, to its name."""
    plain: dict[str, Any] = json.loads(re.sub(r'@[0-9a-f]{12}"', '"', json.dumps(params)))
    return plain


def _files(path: Path) -> list[Path]:
    return [file for file in (path, *path.glob("[!.]*")) if file.is_file()]


def _plain(value: object, defaults: bool) -> Any:
    if isinstance(value, Path):
        # Parameters are published and hashed: what a file holds matters, and not where it lies.
        return f"{value.name}@{digest_files(_files(value))[:12]}"
    if isinstance(value, Given):
        return f"{value.name}@{value.content}"
    if isinstance(value, Kind):
        return {"kind": value.kind, **value.params(defaults)}
    if isinstance(value, Declared):
        return _plain(dict(value), True)
    if isinstance(value, list | tuple):
        return [_plain(item, defaults) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item, defaults) for key, item in value.items()}
    return to_jsonable_python(value)
