"""Stores a validator's state as MessagePack, and checks it against its declared types both ways.

Between the records of one batch a state is not stored but copied. A copy is always what storing it and reading it back
would give, so no verdict depends on where a batch ends.

A large set, dict or list is not copied but lent to one record after another, and its snapshot is a revision. So once
a snapshot has been restored or encoded, the earlier ones of that state are void.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="import-not-found, no-any-return, type-arg"

import dataclasses
import re
import types
import typing
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, Flag
from typing import Any
from uuid import UUID

import cython
import msgspec
from cython.cimports.cpython.object import PyObject_GenericSetAttr

from emberlog_common.errors import StateError
from emberlog_pipelines.state.lending_kernel import LentDict, LentList, LentSet, Revision

_UNSURE = cython.declare(object, object())
_UNTYPED_SCALARS = (type(None), bool, int, float, str, bytes)
_SCALARS = (*_UNTYPED_SCALARS, Decimal, date, datetime, UUID)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LENT = cython.declare(dict, {set: LentSet, dict: LentDict, list: LentList})
_REVISION = cython.declare(object, Revision)
_LARGE = cython.declare(cython.Py_ssize_t, 64)  # below so many items, a copy is cheaper than notes


class Immutable:
    """The base of a type that never changes, and so needs no copy. It is stored as other, plain types."""

    def to_stored(self) -> Any:
        raise NotImplementedError

    @classmethod
    def from_stored(cls, stored: Any) -> Any:
        raise NotImplementedError


@cython.final
@cython.cclass
class _Copier:
    """Copies the values of one declared type that MessagePack gives back unchanged. It is unsure of all others."""

    _declared: Any
    _decode: Any
    _scalars: tuple
    _container: Any  # list, set, dict, a kind of tuple, a dataclass or None
    _inner: dict  # the copier of each field, of each place in a tuple, or of the "keys" and "items"
    _is_tuple: cython.bint
    _is_frozen: cython.bint
    _sees_reads: cython.bint  # whether a lent one learns of every item that is taken from it

    def __init__(self, declared: Any, outer: tuple = ()) -> None:
        is_union = typing.get_origin(declared) in (typing.Union, types.UnionType)
        members = typing.get_args(declared) if is_union else (declared,)
        self._declared = declared
        self._scalars = _UNTYPED_SCALARS if declared is Any else tuple(filter(_is_scalar, members))
        for member in members:
            if member not in outer and (hints := _parts_of(member)):
                kind = self._container = typing.get_origin(member) or member
                self._inner = {name: _Copier(hint, (*outer, member)) for name, hint in hints.items()}
                self._is_tuple = issubclass(kind, tuple)
                self._is_frozen = _is_frozen(kind)
                self._sees_reads = kind is dict or (kind is list and _is_unordered(hints["items"]))

    @cython.cfunc
    def copy(self, value: Any, in_parts: cython.bint) -> Any:
        """With `in_parts`, it stores the fields and the large containers' items that it is unsure of, one by one."""
        kind = type(value)
        if kind is not self._container:
            if kind in self._scalars:
                return value if _is_kept_exactly(value) else _UNSURE
            return self._copy_lent(value, in_parts) if kind is _LENT.get(self._container) else _UNSURE
        if kind is list or kind is set or kind is dict:
            return self._copy_container(value, in_parts)
        copier: _Copier
        if self._is_tuple:
            if len(value) != len(self._inner):
                return _UNSURE
            for place, copier in self._inner.items():
                if not copier.is_exact(value[place]):
                    return _UNSURE
            return value
        copied, is_exact = object.__new__(kind), self._is_frozen
        for name, copier in self._inner.items():
            field = getattr(value, name, _UNSURE)
            own = copier.copy_part(field, in_parts)
            if own is _UNSURE:
                return _UNSURE
            PyObject_GenericSetAttr(copied, name, own)
            is_exact = is_exact and own is field
        return value if is_exact else copied

    @cython.cfunc
    def is_exact(self, value: Any) -> cython.bint:
        """Tells whether the value is its own copy."""
        return self.copy(value, False) is value

    @cython.cfunc
    def copy_part(self, value: Any, in_parts: cython.bint) -> Any:
        copied = self.copy(value, in_parts)
        if copied is not _UNSURE or not in_parts:
            return copied
        try:
            self._decode = self._decode or _decoder(self._declared)
            stored = _encode(value)
            copied = self.copy(self._decode(stored), False)
        except Exception:
            return _UNSURE  # encoding the whole state meets the same fault, and says where it is
        return _Encoded(stored, self._decode) if copied is _UNSURE else copied

    @cython.cfunc
    def _copy_container(self, value: Any, in_parts: cython.bint) -> Any:
        copied = value.copy()
        is_large: cython.bint = len(copied) >= _LARGE
        is_flat = self._copy_items(copied, in_parts and is_large)
        if is_flat is _UNSURE:
            return _UNSURE
        if is_large and (is_flat or self._sees_reads):
            return Revision(_LENT[self._container].keeping(copied, self, is_flat))
        return copied

    @cython.cfunc
    def _copy_lent(self, lent: Any, in_parts: cython.bint) -> Any:
        if not lent.is_out:
            return _UNSURE  # the record put it in two places, which must share nothing
        if lent.copier is self and not lent.is_spoiled and (changes := lent.changes()):
            lent.is_out = False
            is_flat = self._copy_items(changes[1], in_parts)
            if is_flat is not _UNSURE and (is_flat or self._sees_reads):
                return Revision(lent, changes, is_flat)
        return self._copy_container(lent, in_parts)

    @cython.cfunc
    def _copy_items(self, copied: Any, in_parts: cython.bint) -> Any:
        """Puts snapshots in the items' places. Returns whether they are all their own copies, unless it is unsure."""
        keys: _Copier = self._inner["keys"]
        items: _Copier = self._inner["items"]
        is_flat: cython.bint = True
        for key, item in copied.items() if type(copied) is dict else enumerate(copied):
            own = items.copy_part(item, in_parts)
            if own is _UNSURE or (self._container is dict and not keys.is_exact(key)):
                return _UNSURE
            if own is not item:
                if self._container is set or (type(own) is _Encoded and not (self._sees_reads and own.is_stable())):
                    return _UNSURE
                copied[key], is_flat = own, is_flat and in_parts and items.is_exact(own)
        return is_flat

    @cython.cfunc
    def restore(self, snapshot: Any) -> Any:
        kind = type(snapshot)
        if kind is _Encoded:
            return cython.cast(_Encoded, snapshot).decoded()
        if kind is _REVISION:
            return snapshot.applied().lend()
        if kind is not self._container or self._is_tuple:
            return snapshot
        if kind is list or kind is set or kind is dict:
            return self.restore_items(snapshot)
        copier: _Copier
        restored = object.__new__(kind)
        for name, copier in self._inner.items():
            PyObject_GenericSetAttr(restored, name, copier.restore(getattr(snapshot, name)))
        return restored

    def restore_item(self, snapshot: Any) -> Any:
        return cython.cast(_Copier, self._inner["items"]).restore(snapshot)

    @cython.ccall
    def restore_items(self, snapshot: Any) -> Any:
        items: _Copier = self._inner["items"]
        restored = snapshot.copy()
        if type(snapshot) is not set:
            for key, item in snapshot.items() if type(snapshot) is dict else enumerate(snapshot):
                own = items.restore(item)
                if own is not item:
                    restored[key] = own
        return restored


def _parts_of(declared: Any) -> Any:
    """Returns the type of each part, if a copier can put such a value together from its parts."""
    origin, inner = typing.get_origin(declared) or declared, typing.get_args(declared)
    if origin in (list, set, dict):
        return {"keys": inner[0], "items": inner[-1]} if inner else {"keys": Any, "items": Any}
    if origin is tuple:
        return ... not in inner and dict(enumerate(inner))
    if isinstance(declared, type) and issubclass(declared, tuple) and hasattr(declared, "_fields"):
        hints = typing.get_type_hints(declared, include_extras=True)
        return {place: hints.get(name, Any) for place, name in enumerate(declared._fields)}
    if _is_plain_dataclass(declared):
        hints = typing.get_type_hints(declared, include_extras=True)
        return {field.name: hints[field.name] for field in dataclasses.fields(declared)}
    return None


def _is_unordered(declared: Any) -> bool:
    """Tells whether a list of these can't be a heap, from which `heapq` would take items unseen."""
    kind = typing.get_origin(declared) or declared
    has_order = any(getattr(kind, name) is not getattr(object, name) for name in ("__lt__", "__gt__"))
    return kind is dict or (dataclasses.is_dataclass(kind) and not has_order)


def _is_scalar(declared: Any) -> bool:
    is_immutable = isinstance(declared, type) and issubclass(declared, Immutable)
    return is_immutable or declared in _SCALARS or _is_plain_enum(declared)


def _is_plain_enum(declared: Any) -> bool:
    """Tells whether all its values are text, or all whole numbers. A flag also has values that it does not list."""
    is_enum = isinstance(declared, type) and issubclass(declared, Enum) and not issubclass(declared, Flag)
    return is_enum and {type(member.value) for member in declared} in ({str}, {int})


def _is_plain_dataclass(declared: Any) -> bool:
    """Tells whether setting its fields one by one makes the object that decoding makes."""
    if not isinstance(declared, type) or not dataclasses.is_dataclass(declared) or hasattr(declared, "__post_init__"):
        return False
    return _is_frozen(declared) or declared.__setattr__ is object.__setattr__


def _is_frozen(declared: Any) -> bool:
    return hasattr(declared, "__dataclass_params__") and declared.__dataclass_params__.frozen


@cython.cfunc
def _is_kept_exactly(scalar: Any) -> cython.bint:
    kind = type(scalar)
    if kind is int:
        return -0x8000_0000_0000_0000 <= scalar <= 0x7FFF_FFFF_FFFF_FFFF
    if kind is str:
        return scalar.isascii() or not _SURROGATE.search(scalar)
    return kind is not datetime or scalar.tzinfo is UTC or (scalar.tzinfo is None and not scalar.fold)


@cython.final
@cython.cclass
class _Encoded:
    stored: bytes
    _decode: Any

    def __init__(self, stored: bytes, decode: Any) -> None:
        self.stored, self._decode = stored, decode

    @cython.cfunc
    def decoded(self) -> Any:
        return self._decode(self.stored)

    def is_stable(self) -> bool:
        """Tells whether it makes no difference how often it is read and stored, as it may with a `__post_init__`."""
        return _encode(self.decoded()) == self.stored


def _to_stored(value: Any) -> Any:
    if type(value) is _Encoded:
        return msgspec.Raw(cython.cast(_Encoded, value).stored)
    if type(value) is _REVISION:
        return value.applied().kept
    if isinstance(value, Immutable):
        return value.to_stored()
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


def _from_stored(declared: Any, stored: Any) -> Any:
    return declared.from_stored(stored) if _is_scalar(declared) else stored


def _decoder(declared: Any) -> Any:
    return msgspec.msgpack.Decoder(declared, dec_hook=_from_stored).decode


_encode = cython.declare(object, msgspec.msgpack.Encoder(enc_hook=_to_stored).encode)


@cython.cclass
class StateCodec:
    """A *snapshot* of a value is a copy that nobody else holds. Any part of it may be an encoding or a revision."""

    declared = cython.declare(object, visibility="readonly")
    _owner: str
    _decode: Any
    _copier: _Copier

    def __init__(self, owner: Any, declared: Any) -> None:
        self._owner, self.declared, self._copier = str(owner), declared, _Copier(declared)
        self._decode = _decoder(declared)

    def snapshot(self, value: Any) -> Any:
        """Raises for a value that could not be read back, while the record that caused it is still in hand."""
        copied = self._copier.copy(value, True)
        if copied is not _UNSURE:
            return copied
        stored = _encode(value)
        try:
            self._decode(stored)
        except msgspec.ValidationError as mismatch:
            raise TypeError(f"the state does not fit its declared types: {mismatch}") from None
        return _Encoded(stored, self._decode)

    def snapshot_of_stored(self, stored: bytes) -> Any:
        """Encodes no part anew, as decoding that once more would run a `__post_init__` twice."""
        copied = self._copier.copy(self.decode(stored), False)
        return _Encoded(stored, self._decode) if copied is _UNSURE else copied

    def restore(self, snapshot: Any) -> Any:
        return self._copier.restore(snapshot)

    def encode(self, snapshot: Any) -> Any:
        return _encode(snapshot)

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
