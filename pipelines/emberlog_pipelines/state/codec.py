"""Stores a validator's state as MessagePack, and checks it against its declared types both ways."""

import dataclasses
import typing
from typing import Any

import msgspec

from emberlog_common.errors import StateError


class StateCodec:
    def __init__(self, owner: str, declared: Any) -> None:
        self._owner, self.declared = owner, declared
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(declared).decode

    def encode(self, value: object) -> bytes:
        """Raises for a value that could not be read back, while the record that caused it is still in hand."""
        encoded = self._encode(value)
        try:
            self._decode(encoded)
        except msgspec.ValidationError as mismatch:
            raise TypeError(f"the state does not fit its declared types: {mismatch}") from None
        return encoded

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
