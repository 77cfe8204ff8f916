"""An Avro schema as a finite tree: names resolved, logical types checked, size and depth bounded."""

import math
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from emberlog_common.errors import FinalError
from emberlog_registry.formats.avro_names import NAMED, PRIMITIVES

MAX_DEPTH = 64
MAX_TYPES = 20_000  # counted after references are expanded, which can double the size at every level
MAX_NAME_LENGTH = 1_000
MAX_TEXT = 4_000_000  # characters of names, aliases and symbols, counted likewise
MAX_FIXED_SIZE = 2**31 - 1
NO_DEFAULT: Any = object()

# These bound a recursion depth that nobody chose. Every record pays for each column, however shallow it is.
_MOST_UNROLLED_TYPES = 2_000
_LEAST_DEPTH = 3  # even for a record so wide that it passes that bound
_MOST_NESTING = 56  # Arrow's streams stop at 64 levels, and a row puts a few around its value


class AvroError(FinalError):
    """A schema that can't be used, or values that don't fit one."""


@dataclass(frozen=True)
class Clock:
    """What the number in a date or time type counts."""

    kind: str
    measures: str
    unit: str


CLOCKS = {
    "date": Clock("int", "date", "day"),
    "time-millis": Clock("int", "time", "ms"),
    "time-micros": Clock("long", "time", "us"),
    "timestamp-millis": Clock("long", "instant", "ms"),
    "timestamp-micros": Clock("long", "instant", "us"),
    "timestamp-nanos": Clock("long", "instant", "ns"),
    "local-timestamp-millis": Clock("long", "local", "ms"),
    "local-timestamp-micros": Clock("long", "local", "us"),
    "local-timestamp-nanos": Clock("long", "local", "ns"),
}


@dataclass(frozen=True)
class AvroField:
    name: str
    type: "Node"
    aliases: tuple[str, ...]
    default: Any
    personal: Any = None  # the attribute of that name, unchecked


@dataclass(frozen=True, eq=False)
class Node:
    kind: str  # Avro's name for the type, "union", or "cut" where a recursive record is unrolled no further
    name: str = ""
    aliases: tuple[str, ...] = ()
    fields: tuple[AvroField, ...] = ()
    children: tuple["Node", ...] = ()  # a union's branches, or the one type in an array or a map
    symbols: tuple[str, ...] = ()
    default_symbol: str | None = None
    size: int = 0
    logical: str = ""
    precision: int = 0
    scale: int = 0

    @property
    def members(self) -> list["Node"]:
        """Returns a union's branches without null; any other type is its own only member."""
        branches = self.children if self.kind == "union" else (self,)
        return [branch for branch in branches if branch.kind != "null"]

    def __str__(self) -> str:
        if self.kind == "union":
            return f"[{', '.join(map(str, self.children))}]"
        if self.logical == "decimal":
            return f"decimal({self.precision}, {self.scale})"
        if self.kind == "fixed":
            return f"fixed {self.name} of {self.size} bytes"
        return self.logical or f"{self.kind} {self.name}".strip()


def parse(schema: Any, recursion_depth: int | None = None) -> Node:
    """A record may hold itself up to `recursion_depth` levels deep: by default `depth_for` says, and 0 refuses it."""
    if isinstance(schema, Node):
        return schema
    return _parse(schema, _Parser(depth_for(schema) if recursion_depth is None else recursion_depth))


def depth_for(schema: Any) -> int:
    """Returns how many levels of a recursive schema can be unrolled at a modest cost. It is 1 for any other schema."""
    if isinstance(schema, Node):
        return 1
    depth, first = 1, _Parser(1)
    _parse(schema, first)
    with suppress(AvroError):  # the next level is too deep or too large
        while first.has_cut:
            deeper = _Parser(depth + 1)
            if _nesting(_parse(schema, deeper)) > _MOST_NESTING:
                break
            if depth >= _LEAST_DEPTH and deeper.types - first.types > _MOST_UNROLLED_TYPES:
                break
            depth += 1
    return depth


def _nesting(node: Node) -> int:
    """Counts the levels of the node's column. A map is a list of structs, and an optional value adds no level."""
    own = {"record": 1, "array": 1, "map": 2, "union": len(node.members) > 1}.get(node.kind, 0)
    return own + max(map(_nesting, (*node.children, *(field.type for field in node.fields))), default=0)


def _parse(schema: Any, parser: "_Parser") -> Node:
    try:
        return parser.parse(schema, "", 0)
    except KeyError as error:
        raise AvroError(f"invalid Avro schema: a type or field has no {error}") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise AvroError(f"invalid Avro schema: an attribute has the wrong JSON type ({error})") from None


def at(path: str, problem: str) -> str:
    return f"field {path}: {problem}" if path else problem


def join(path: str, name: str) -> str:
    """Every step keeps its path for error messages, so only the end of a long one is kept."""
    return f"{path}.{name}"[-200:] if path else name


class _Parser:
    def __init__(self, recursion_depth: int) -> None:
        self._recursion_depth = recursion_depth
        self._definitions: dict[str, dict[str, Any]] = {}
        self._open_records: list[str] = []
        self.types = self._text = 0
        self.has_cut = False

    def parse(self, schema: Any, namespace: str, depth: int) -> Node:
        self.types += 1
        if depth > MAX_DEPTH:
            raise AvroError(f"the Avro schema is nested more than {MAX_DEPTH} levels deep")
        if self.types > MAX_TYPES:
            raise AvroError(f"the Avro schema expands to more than {MAX_TYPES:,} types")
        if isinstance(schema, str):
            return Node(schema) if schema in PRIMITIVES else self._reference(schema, namespace, depth)
        if isinstance(schema, list):
            return _union([self.parse(branch, namespace, depth + 1) for branch in schema])
        kind = schema["type"]
        if "personal" in schema:
            raise AvroError('"personal" belongs on a field, beside its name, and not in its type')
        if not isinstance(kind, str):
            return self.parse(kind, namespace, depth + 1)
        if kind in ("array", "map"):
            item = self.parse(schema["items" if kind == "array" else "values"], namespace, depth + 1)
            return Node(kind, children=(item,))
        if kind in NAMED:
            (name,) = self._names([_full_name(schema["name"], schema.get("namespace", namespace))])
            if self._definitions.setdefault(name, schema) != schema:
                raise AvroError(f"invalid Avro schema: {name!r} is defined twice")
            return self._named(name, depth)
        return _with_logical_type(Node(kind), schema) if kind in PRIMITIVES else self._reference(kind, namespace, depth)

    def _reference(self, name: str, namespace: str, depth: int) -> Node:
        for candidate in (_full_name(name, namespace), name):
            if candidate in self._definitions:
                return self._named(candidate, depth)
        raise AvroError(f"invalid Avro schema: unknown type {name[:100]!r}")

    def _named(self, name: str, depth: int) -> Node:
        schema = self._definitions[name]
        node = Node(schema["type"], name, self._names(schema.get("aliases", [])))
        if node.kind == "enum":
            return replace(node, symbols=self._names(schema["symbols"]), default_symbol=schema.get("default"))
        if node.kind == "fixed":
            if not 0 <= int(schema["size"]) <= MAX_FIXED_SIZE:
                raise AvroError(f"invalid Avro schema: the size of {name!r} is out of range")
            return _with_logical_type(replace(node, size=int(schema["size"])), schema)
        if name in self._open_records and not self._recursion_depth:
            raise AvroError(f"the Avro record {name!r} is recursive, and the recursion depth is 0")
        if self._open_records.count(name) >= max(self._recursion_depth, 1):
            self.has_cut = True
            return replace(node, kind="cut")
        self._open_records.append(name)
        fields = tuple(self._field(field, name.rpartition(".")[0], depth) for field in schema["fields"])
        self._open_records.pop()
        if len(set(self._names([field.name for field in fields]))) < len(fields):
            raise AvroError(f"invalid Avro schema: {name!r} has two fields with one name")
        return replace(node, kind="record", fields=fields)

    def _field(self, field: dict[str, Any], namespace: str, depth: int) -> AvroField:
        node = self.parse(field["type"], namespace, depth + 1)
        aliases = self._names(field.get("aliases", []))
        return AvroField(field["name"], node, aliases, field.get("default", NO_DEFAULT), field.get("personal"))

    def _names(self, names: Any) -> tuple[str, ...]:
        if not isinstance(names, list) or not all(isinstance(name, str) and name.isprintable() for name in names):
            raise AvroError("invalid Avro schema: names, aliases and symbols must be printable strings")
        if max(map(len, names), default=0) > MAX_NAME_LENGTH:
            raise AvroError(f"a name in the Avro schema is longer than {MAX_NAME_LENGTH:,} characters")
        self._text += len(names) + sum(map(len, names))
        if self._text > MAX_TEXT:
            raise AvroError(f"the Avro schema expands to more than {MAX_TEXT:,} characters of names")
        return tuple(names)


def _full_name(name: str, namespace: str | None) -> str:
    return name if name.count(".") or not namespace else f"{namespace}.{name}"


def _union(branches: list[Node]) -> Node:
    distinct = {branch.name or branch.kind for branch in branches}
    if len(distinct) < len(branches) or any(branch.kind == "union" for branch in branches):
        raise AvroError("invalid Avro schema: a union holds a type twice, or another union")
    return Node("union", children=tuple(branches))


def _with_logical_type(node: Node, schema: dict[str, Any]) -> Node:
    """The specification has readers ignore a logical type that is unknown or invalid."""
    logical = schema.get("logicalType")
    if isinstance(logical, str) and logical in CLOCKS and CLOCKS[logical].kind == node.kind:
        return replace(node, logical=logical)
    if logical == "decimal" and node.kind in ("bytes", "fixed"):
        precision, scale = schema.get("precision"), schema.get("scale", 0)
        digits = (8 * node.size - 1) * math.log10(2) if node.kind == "fixed" else 2**31
        if type(precision) is int and type(scale) is int and 0 <= scale <= precision and 1 <= precision <= digits:
            return replace(node, logical="decimal", precision=precision, scale=scale)
    return node


def default_bytes(field: AvroField, path: str) -> bytes:
    """Returns the JSON default as Avro bytes, which the decoder reads and the encoder copies like any other value."""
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
