"""A field's JSON default as Avro bytes, which the decoder reads and the encoder copies like any other value."""

import struct
from contextlib import suppress
from typing import Any

from emberlog_connectors.avro.schema import AvroError, AvroField, Node, at


def default_bytes(field: AvroField, path: str) -> bytes:
    try:
        return _encode(field.type, field.default)
    except (ValueError, OverflowError):
        raise AvroError(at(path, f"the default is not a valid {field.type}")) from None


def varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _encode(node: Node, value: Any) -> bytes:
    match node.kind, value:
        case "union", _:
            for index, branch in enumerate(node.children):
                with suppress(ValueError, OverflowError):
                    return varint(index) + _encode(branch, value)
        case "record", dict():
            return b"".join(_encode(field.type, value.get(field.name, field.default)) for field in node.fields)
        case "array", list():
            return _block([_encode(node.children[0], item) for item in value])
        case "map", dict():
            return _block([_sized(key.encode()) + _encode(node.children[0], item) for key, item in value.items()])
    return _encode_scalar(node, value)


def _encode_scalar(node: Node, value: Any) -> bytes:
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
        case "float" | "double", int() | float() | "NaN" | "Infinity" | "-Infinity":
            return struct.pack("<f" if node.kind == "float" else "<d", float(value))
        case "string" | "bytes", str():
            return _sized(value.encode("utf-8" if node.kind == "string" else "latin-1"))
        case "fixed", str() if len(value) == node.size:
            return value.encode("latin-1")
        case "enum", str():
            return varint(node.symbols.index(value))
    raise ValueError


def _sized(data: bytes) -> bytes:
    return varint(len(data)) + data


def _block(items: list[bytes]) -> bytes:
    return varint(len(items)) + b"".join(items) + b"\0" if items else b"\0"
