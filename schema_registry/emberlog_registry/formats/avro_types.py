"""What an Avro schema means, for the registry and for every reader and writer: a graph of types.

A named type is one node however often it is used, so the graph is no larger than the text, and a recursive record is
a cycle.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from emberlog_registry.formats.avro_names import short_name

NO_DEFAULT: Any = object()
MAX_PRECISION = 38  # the digits that a decimal column holds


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


@dataclass(eq=False)
class AvroField:
    name: str
    type: "Node"
    aliases: tuple[str, ...]
    default: Any  # as JSON, and perhaps no value of the type
    personal: Any = None  # the attribute of that name, unchecked
    encoded_default: bytes | None = None  # as Avro, if the default is a value of the type
    default_overflows: bool = False  # it is a value of the type, and beyond the range of a logical type in it


@dataclass(eq=False, repr=False)
class Node:
    kind: str  # Avro's name for the type, "union", or "cut" where a reader unrolls a recursive record no further
    name: str = ""
    aliases: tuple[str, ...] = ()
    fields: tuple[AvroField, ...] = ()
    children: tuple["Node", ...] = ()  # a union's branches, or the one type in an array or a map
    symbols: tuple[str, ...] = ()
    default_symbol: str | None = None  # one of the symbols
    size: int = 0
    logical: str = ""
    precision: int = 0
    scale: int = 0

    @property
    def branches(self) -> tuple["Node", ...]:
        """Returns a union's branches; any other type is its own only branch."""
        return self.children if self.kind == "union" else (self,)

    @property
    def members(self) -> list["Node"]:
        """Returns the branches without null."""
        return [branch for branch in self.branches if branch.kind != "null"]

    @cached_property
    def short_names(self) -> frozenset[str]:
        return frozenset(map(short_name, (self.name, *self.aliases)))

    @cached_property
    def symbol_indexes(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def __str__(self) -> str:
        if self.kind == "union":
            return f"[{', '.join(map(str, self.children[:10]))}{', ...' if self.children[10:] else ''}]"
        if self.logical == "decimal":
            return f"decimal({self.precision}, {self.scale})"
        if self.kind == "fixed":
            return f"fixed {self.name} of {self.size} bytes"
        return self.logical or f"{self.kind} {self.name}".strip()


def with_logical_type(node: Node, schema: dict[str, Any]) -> Node:
    """The specification has everyone ignore a logical type that is unknown or invalid."""
    logical = schema.get("logicalType")
    if isinstance(logical, str) and logical in CLOCKS and CLOCKS[logical].kind == node.kind:
        node.logical = logical
    elif logical == "decimal" and node.kind in ("bytes", "fixed"):
        precision, scale = schema.get("precision"), schema.get("scale", 0)
        digits = (8 * node.size - 1) * math.log10(2) if node.kind == "fixed" else 2**31
        if type(precision) is int and type(scale) is int and 0 <= scale <= precision and 1 <= precision <= digits:
            node.logical, node.precision, node.scale = "decimal", precision, scale
    return node
