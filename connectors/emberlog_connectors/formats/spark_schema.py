"""Spark's two ways of writing a schema, DDL and JSON, read without a JVM: a data source's processes have none."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from emberlog_connectors.avro.schema import MAX_DEPTH
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats.shape import ValueShape, list_of, map_of, owners, struct_of

_TOKEN = re.compile(r"`(?:[^`]|``)+`|'(?:[^'\\]|\\.)*'|\w+(?:\s*\([\d\s,]*\))?|\S")
_DECIMAL = re.compile(r"(?:decimal|dec|numeric)(?:\((\d{1,2})(?:,(\d{1,2}))?\))?")
_SCALARS = {
    name: kind
    for names, kind in {
        "boolean": pa.bool_(),
        "tinyint byte": pa.int8(),
        "smallint short": pa.int16(),
        "int integer": pa.int32(),
        "bigint long": pa.int64(),
        "float real": pa.float32(),
        "double": pa.float64(),
        "string": pa.string(),
        "binary": pa.binary(),
        "date": pa.date32(),
        "timestamp timestamp_ltz": pa.timestamp("us", "UTC"),
        "timestamp_ntz": pa.timestamp("us"),
    }.items()
    for name in names.split()
}


def ddl_shape(text: str) -> ValueShape:
    """Takes a list of columns, such as `id string not null, tags array<string>`, or one type."""
    tokens = _Tokens(text)
    shape = tokens.type(0) if tokens.peek(1) in ("<", "") else tokens.fields(0)
    tokens.expect("")
    return shape


def struct_type_shape(schema: Any, depth: int = 0) -> ValueShape:
    """Takes what `StructType.jsonValue` gives."""
    _check_depth(depth)
    match schema:
        case str():
            return _scalar(schema)
        case {"type": "array", "elementType": item}:
            return list_of(replace(struct_type_shape(item, depth + 1), nullable=schema.get("containsNull", True)))
        case {"type": "map", "keyType": "string", "valueType": item}:
            return map_of(replace(struct_type_shape(item, depth + 1), nullable=schema.get("valueContainsNull", True)))
        case {"type": "struct", "fields": list(fields)}:
            return struct_of([_struct_field(field, depth + 1) for field in fields])
    raise OptionError(f"the schema has a type that can't be used: {str(schema)[:100]!r}")


def _struct_field(field: Any, depth: int) -> ValueShape:
    match field:
        case {"name": str(name), "type": kind}:
            personal = owners(dict(field.get("metadata") or {}).get("personal"), name)
            return replace(
                struct_type_shape(kind, depth), name=name, nullable=field.get("nullable", True), personal=personal
            )
    raise OptionError("each field of the schema needs a name and a type")


def _scalar(name: str) -> ValueShape:
    plain = "".join(name.lower().split())
    if decimal := _DECIMAL.fullmatch(plain):
        precision, scale = int(decimal[1] or 10), int(decimal[2] or 0)
        if 1 <= precision <= 38 and scale <= precision:
            return ValueShape(pa.decimal128(precision, scale))
    if plain not in _SCALARS:
        raise OptionError(f"the schema has {name[:100]!r} where a type should be")
    return ValueShape(_SCALARS[plain])


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise OptionError(f"the schema is nested more than {MAX_DEPTH} levels deep")


class _Tokens:
    def __init__(self, text: str) -> None:
        self._rest: list[str] = _TOKEN.findall(text)[::-1]

    def peek(self, ahead: int = 0) -> str:
        return self._rest[-1 - ahead].lower() if ahead < len(self._rest) else ""

    def next(self) -> str:
        return self._rest.pop() if self._rest else ""

    def accept(self, token: str) -> bool:
        if found := self.peek() == token:
            self.next()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise OptionError(
                f"the schema has {self.next()[:100] or 'its end'!r} where {token or 'its end'!r} should be"
            )

    def fields(self, depth: int) -> ValueShape:
        fields = [self._field(depth)]
        while self.accept(","):
            fields.append(self._field(depth))
        return struct_of(fields)

    def type(self, depth: int) -> ValueShape:
        _check_depth(depth)
        name = self.next()
        if name.lower() not in ("struct", "array", "map"):
            return _scalar(name)
        self.expect("<")
        if name.lower() == "map":
            self.expect("string")
            self.expect(",")
            shape = map_of(self.type(depth + 1))
        else:
            shape = list_of(self.type(depth + 1)) if name.lower() == "array" else self.fields(depth + 1)
        self.expect(">")
        return shape

    def _field(self, depth: int) -> ValueShape:
        name = self.next()
        if not re.fullmatch(r"\w+|`.+`", name, re.DOTALL):
            raise OptionError(f"the schema has {name[:100]!r} where a field's name should be")
        self.accept(":")
        shape = replace(self.type(depth), name=name[1:-1].replace("``", "`") if name[0] == "`" else name)
        if self.accept("not"):
            self.expect("null")
            shape = replace(shape, nullable=False)
        if self.accept("comment"):
            self.next()
        return shape
