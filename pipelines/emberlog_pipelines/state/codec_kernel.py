"""Stores a validator's state as MessagePack, and checks it against its declared types both ways.

Between the records of one batch a state is not stored but copied. A copy is always what storing it and reading it back
would give, so no verdict depends on where a batch ends.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="no-any-return, type-arg"

import dataclasses
import types
import typing
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, Flag
from typing import Any
from uuid import UUID

import cython
import msgspec

from emberlog_common.errors import StateError

_UNSURE = cython.declare(object, object())
_SCALARS = (type(None), bool, int, float, str, bytes, Decimal, date, datetime, UUID)


@cython.final
@cython.cclass
class _Copier:
    """Copies the values of one declared type that MessagePack gives back unchanged. It is unsure of all others."""

    _scalars: tuple
    _container: Any  # list, set, dict, a dataclass or None
    _inner: dict  # the copier of each field, or of the "keys" and "items"

    def __init__(self, declared: Any, outer: tuple = ()) -> None:
        is_union = typing.get_origin(declared) in (typing.Union, types.UnionType)
        members = typing.get_args(declared) if is_union else (declared,)
        self._scalars = tuple([member for member in members if member in _SCALARS or _is_plain_enum(member)])
        for member in members:
            origin, inner = typing.get_origin(member), typing.get_args(member)
            if origin in (list, set, dict) and inner:
                self._container, hints = origin, {"keys": inner[0], "items": inner[-1]}
            elif _is_plain_dataclass(member) and member not in outer:
                hints = typing.get_type_hints(member, include_extras=True)
                self._container, hints = member, {field.name: hints[field.name] for field in dataclasses.fields(member)}
            else:
                continue
            self._inner = {name: _Copier(hint, (*outer, member)) for name, hint in hints.items()}

    @cython.cfunc
    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is not self._container:
            return value if kind in self._scalars and _is_kept_exactly(value) else _UNSURE
        if kind is list or kind is set or kind is dict:
            return self._copy_items(value)
        copier: _Copier
        copied = object.__new__(kind)
        for name, copier in self._inner.items():
            field = copier.copy(getattr(value, name, _UNSURE))
            if field is _UNSURE:
                return _UNSURE
            setattr(copied, name, field)
        return copied

    @cython.cfunc
    def _copy_items(self, value: Any) -> Any:
        keys: _Copier = self._inner["keys"]
        items: _Copier = self._inner["items"]
        copied = value.copy()
        for key, item in value.items() if type(value) is dict else enumerate(value):
            own = items.copy(item)
            if own is _UNSURE or (type(value) is dict and keys.copy(key) is _UNSURE):
                return _UNSURE
            if own is not item:
                if type(value) is set:
                    return _UNSURE
                copied[key] = own
        return copied


def _is_plain_enum(declared: Any) -> bool:
    """Tells whether all its values are text, or all whole numbers. A flag also has values that it does not list."""
    is_enum = isinstance(declared, type) and issubclass(declared, Enum) and not issubclass(declared, Flag)
    return is_enum and {type(member.value) for member in declared} in ({str}, {int})


def _is_plain_dataclass(declared: Any) -> bool:
    """Tells whether setting its fields one by one makes the object that decoding makes."""
    is_dataclass = isinstance(declared, type) and dataclasses.is_dataclass(declared)
    return is_dataclass and not hasattr(declared, "__post_init__") and declared.__setattr__ is object.__setattr__


@cython.cfunc
def _is_kept_exactly(scalar: Any) -> cython.bint:
    kind = type(scalar)
    if kind is int:
        return -0x8000_0000_0000_0000 <= scalar <= 0x7FFF_FFFF_FFFF_FFFF
    if kind is str:
        return scalar.isascii()  # other text may hold a lone surrogate
    return kind is not datetime or scalar.tzinfo is UTC


@cython.final
@cython.cclass
class _Encoded:
    stored: bytes

    def __init__(self, stored: bytes) -> None:
        self.stored = stored


@cython.cclass
class StateCodec:
    """A *snapshot* of a value is a copy that nobody else holds, or its encoding if the copier was unsure."""

    declared = cython.declare(object, visibility="readonly")
    _owner: str
    _encode: Any
    _decode: Any
    _copier: _Copier

    def __init__(self, owner: Any, declared: Any) -> None:
        self._owner, self.declared, self._copier = str(owner), declared, _Copier(declared)
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(declared).decode

    def snapshot(self, value: Any) -> Any:
        """Raises for a value that could not be read back, while the record that caused it is still in hand."""
        copied = self._copier.copy(value)
        if copied is not _UNSURE:
            return copied
        stored = self._encode(value)
        try:
            self._decode(stored)
        except msgspec.ValidationError as mismatch:
            raise TypeError(f"the state does not fit its declared types: {mismatch}") from None
        return _Encoded(stored)

    def restore(self, snapshot: Any) -> Any:
        if type(snapshot) is _Encoded:
            return self._decode(cython.cast(_Encoded, snapshot).stored)
        return self._copier.copy(snapshot)

    def encode(self, snapshot: Any) -> Any:
        return cython.cast(_Encoded, snapshot).stored if type(snapshot) is _Encoded else self._encode(snapshot)

    def decode(self, stored: bytes) -> Any:
        try:
            return self._decode(stored)
        except msgspec.ValidationError as mismatch:
            raise StateError(
                f"the stored state of {self._owner} no longer fits its class ({mismatch}): "
                "restore the field's type, or give the validator a new name to start it afresh"
            ) from None


def resolve_annotations(declared: Any, seen: set[type] | None = None) -> None:
    """Replaces quoted annotations with types: a class from the job's script reaches workers without its module."""
    seen = set() if seen is None else seen
    if isinstance(declared, type) and dataclasses.is_dataclass(declared) and declared not in seen:
        seen.add(declared)
        hints = typing.get_type_hints(declared, include_extras=True)
        for owner in filter(dataclasses.is_dataclass, declared.__mro__):
            owner.__annotations__ = {name: hints[name] for name in owner.__annotations__}
        for hint in hints.values():
            resolve_annotations(hint, seen)
    for argument in typing.get_args(declared):
        resolve_annotations(argument, seen)
