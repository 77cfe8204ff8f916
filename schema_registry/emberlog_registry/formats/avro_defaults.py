"""A field's JSON default as Avro bytes, which a decoder reads and an encoder copies like any other value."""

import struct
from contextlib import suppress
from typing import Any

from emberlog_registry.formats.avro_names import invalid
from emberlog_registry.formats.avro_types import MAX_PRECISION, AvroField, Node

MAX_DEFAULT_STEPS = 300_000

_BYTES_IN_A_STEP = 64


class DefaultEncoder:
    """Has one budget for all of a schema's defaults: `{}` stands for a record's defaults, so each level can double."""

    def __init__(self) -> None:
        self._left = MAX_DEFAULT_STEPS
        self._overflows = False

    def fill_in(self, field: AvroField) -> None:
        self._overflows = False
        with suppress(ValueError, OverflowError, RecursionError):  # a default may stand for itself
            field.encoded_default = self._encode(field.type, field.default)
            field.default_overflows = self._overflows

    def _encode(self, node: Node, value: Any) -> bytes:
        self._left -= 1 + (len(value) // _BYTES_IN_A_STEP if isinstance(value, str) else 0)
        if self._left < 0:
            raise invalid(f"its defaults expand to more than {MAX_DEFAULT_STEPS:,} values")
        match node.kind, value:
            case "union", _:
                for index, branch in enumerate(node.children):
                    with suppress(ValueError, OverflowError):
                        return varint(index) + self._encode(branch, value)
            case "record", dict():
                return b"".join([self._encode(one.type, value.get(one.name, one.default)) for one in node.fields])
            case "array", list():
                return _block([self._encode(node.children[0], item) for item in value])
            case "map", dict():
                key_type, (item_type,) = Node("string"), node.children
                return _block([self._encode(key_type, key) + self._encode(item_type, value[key]) for key in value])
        encoded = _scalar(node, value)
        self._overflows |= _overflows(node, value)
        return encoded


def _scalar(node: Node, value: Any) -> bytes:
    match node.kind, value:
        case "null", None:
            return b""
        case "boolean", bool():
            return bytes([value])
        case _, bool():
            pass
        case "int", int() if -(2**31) <= value < 2**31:
            return varint(value)
        case "long", int() if -(2**63) <= value < 2**63:
            return varint(value)
        case "float" | "double", int() | float() | str():  # JSON has no number for NaN
            return struct.pack("<f" if node.kind == "float" else "<d", float(value))
        case "string" | "bytes", str():
            data = value.encode("utf-8" if node.kind == "string" else "latin-1")
            return varint(len(data)) + data
        case "fixed", str() if len(value) == node.size:
            return value.encode("latin-1")
        case "enum", str() if value in node.symbol_indexes:
            return varint(node.symbol_indexes[value])
    raise ValueError


def _overflows(node: Node, value: Any) -> bool:
    if node.logical == "decimal":
        digits = min(node.precision, MAX_PRECISION)
        return bool(abs(int.from_bytes(value.encode("latin-1"), signed=True)) >= 10**digits)
    return node.logical.endswith("timestamp-millis") and abs(value) * 1000 >= 2**63  # a column counts microseconds


def varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _block(items: list[bytes]) -> bytes:
    return varint(len(items)) + b"".join(items) + b"\0" if items else b"\0"
