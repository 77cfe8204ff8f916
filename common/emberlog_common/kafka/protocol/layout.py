"""What a message looks like on the wire. Kafka's layouts come from kio, whose modules are imported on first use."""

import dataclasses
import importlib
import sys
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, get_args, get_origin

_first_import = threading.Lock()
_PLAIN_TYPES = {"error_code": "int16", "timedelta_i32": "int32", "timedelta_i64": "int64", "datetime_i64": "int64"}
_ZEROS: dict[str, Any] = {"bool": False, "float64": 0.0, "string": "", "bytes": b"", "records": b"", "uuid": None}


@cache
def import_kio(name: str) -> ModuleType:
    with _first_import:
        if "kio.static.primitive" not in sys.modules and "hypothesis" not in sys.modules:
            _import_without_hypothesis()
    return importlib.import_module(f"kio.schema.{name}")


def _import_without_hypothesis() -> None:
    # Where hypothesis is installed, kio loads it, which costs up to seconds and litters the working directory.
    # It has no switch for that.
    sys.modules["hypothesis"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("kio.static.primitive")
    finally:
        del sys.modules["hypothesis"]


class Field(NamedTuple):
    name: str
    type: "str | tuple[Field, ...]"  # a primitive's name, or the fields of a nested struct
    array: bool = False
    nullable: bool = False  # of an array: the array itself, never its items
    default: Any = None
    tag: int | None = None

    @property
    def absent(self) -> Any:
        """The value that stands in when the field is left out."""
        if self.default is not None or self.nullable:
            return self.default
        if self.array:
            return ()
        return _ZEROS.get(self.type, 0) if isinstance(self.type, str) else None


Fields = tuple[Field, ...]
Path = tuple[str, ...]
FindElsewhere = Callable[[Path], Field | None]
"""Looks a field up in the message's other versions."""


def message_class(fields: Fields, path: Path, find_elsewhere: FindElsewhere) -> type:
    """Its objects give the default for a tagged field that was left out, and for a field of another version."""

    class Message:
        def __getattr__(self, name: str) -> Any:
            field = None if name.startswith("_") else find_elsewhere((*path, name))
            if field is None:
                raise AttributeError(f"no version of this message has the field {'.'.join((*path, name))}")
            setattr(Message, name, field.absent)
            return field.absent

        def __repr__(self) -> str:
            return repr(vars(self))

    for field in fields:
        if field.tag is not None:
            setattr(Message, field.name, field.absent)
    return Message


def kio_entity(name: str, version: int, kind: str) -> Any:
    """The top-level class of a kio module; `kind` is "request", "response" or "data"."""
    module = import_kio(f"{name}.v{version}.{kind}")
    return next(
        entity
        for entity in vars(module).values()
        if dataclasses.is_dataclass(entity) and getattr(entity, "__type__").name == kind  # noqa: B009
    )


@cache
def kio_fields(name: str, version: int, kind: str) -> Fields:
    return _fields_of(kio_entity(name, version, kind))


def _fields_of(entity: Any) -> Fields:
    return tuple(_field_of(field) for field in dataclasses.fields(entity))


def _field_of(field: dataclasses.Field[Any]) -> Field:
    annotation, nullable = _without_none(field.type)
    array = get_origin(annotation) is tuple
    if array:
        annotation, _ = _without_none(get_args(annotation)[0])
    tag = field.metadata.get("tag")
    if dataclasses.is_dataclass(annotation):
        return Field(field.name, _fields_of(annotation), array, nullable, None, tag)
    primitive = field.metadata["kafka_type"]
    default = -1 if primitive == "datetime_i64" and nullable else _plain(field.default)
    primitive = _PLAIN_TYPES.get(primitive, primitive)
    nullable = nullable and (array or primitive in ("string", "bytes", "records"))
    return Field(field.name, primitive, array, nullable, default, tag)


def _without_none(annotation: Any) -> tuple[Any, bool]:
    choices = get_args(annotation)
    if type(None) not in choices:
        return annotation, False
    return next(choice for choice in choices if choice is not type(None)), True


def _plain(default: Any) -> Any:
    if default is dataclasses.MISSING or default == ():
        return None
    if isinstance(default, timedelta):
        return default // timedelta(milliseconds=1)
    if isinstance(default, datetime):
        return int(default.timestamp() * 1000)
    return int(default) if isinstance(default, int) and not isinstance(default, bool) else default
