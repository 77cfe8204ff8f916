"""What the text formats and the personal fields need to know of a schema, whatever language it was written in.

Spark's two ways of writing a schema, DDL and JSON, are read without a JVM: a data source's processes have none.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from emberlog_connectors.avro.decoder import AvroDecoder
from emberlog_connectors.avro.schema import MAX_DEPTH, NO_DEFAULT, AvroField, Node, default_bytes
from emberlog_connectors.avro.type_mapping import column_type, has_member_columns
from emberlog_connectors.errors import OptionError

_EMPTY_FRAME = bytes(5)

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


@dataclass(frozen=True, eq=False)
class ValueShape:
    type: pa.DataType  # nullable throughout, since a bad record is a null
    children: tuple["ValueShape", ...] = ()  # a struct's fields, or the one shape in a list or a map
    name: str = ""
    nullable: bool = True
    default: Callable[[], pa.Array] | None = None  # gives the one value that stands for a missing field
    always_written: bool = False  # a null is spelt out, not left out
    raw: bool = False  # any JSON, kept as its text
    is_union: bool = False
    branches: tuple[str, ...] = ()  # of a union: each member's type, as Avro's JSON names it
    personal: tuple[str, ...] = ()  # the fields that say whose it is; the first that is set counts

    @cached_property
    def holds_personal(self) -> bool:
        return bool(self.personal) or any(child.holds_personal for child in self.children)

    @cached_property
    def fields(self) -> dict[str, "ValueShape"]:
        return {child.name: child for child in self.children} if pa.types.is_struct(self.type) else {}


def struct_of(fields: Sequence[ValueShape]) -> ValueShape:
    if len({field.name for field in fields}) < len(fields):
        raise OptionError("the schema has two fields with one name")
    return ValueShape(pa.struct([(field.name, field.type) for field in fields]), tuple(fields))


def list_of(item: ValueShape) -> ValueShape:
    return ValueShape(pa.list_(pa.field("element", item.type)), (item,))


def map_of(item: ValueShape) -> ValueShape:
    return ValueShape(pa.map_(pa.string(), item.type), (item,))


def owners(mark: Any, field: str) -> tuple[str, ...]:
    """Reads a field's `personal` attribute."""
    if mark is None:
        return ()
    names = [mark] if isinstance(mark, str) else mark
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f'field {field}: "personal" must name the field with the person\'s id, or list such fields')
    return tuple(names)


def avro_shape(node: Node) -> ValueShape:
    if node.kind == "record":
        return replace(struct_of([_avro_field(field) for field in node.fields]), nullable=False)
    if node.kind in ("array", "map"):
        return replace((list_of if node.kind == "array" else map_of)(avro_shape(node.children[0])), nullable=False)
    if node.kind != "union":
        return ValueShape(column_type(node), nullable=node.kind in ("null", "cut"))
    nullable = len(node.members) < len(node.children)
    if has_member_columns(node):
        members = [replace(avro_shape(one), name=f"member{at}", nullable=True) for at, one in enumerate(node.members)]
        branches = tuple(one.name or one.kind for one in node.members)
        return replace(struct_of(members), nullable=nullable, is_union=True, branches=branches)
    only = avro_shape(node.members[0]) if len(node.members) == 1 else ValueShape(column_type(node))
    return replace(only, nullable=nullable)


def _avro_field(field: AvroField) -> ValueShape:
    personal = owners(field.personal, field.name)
    if personal and [member.logical or member.kind for member in field.type.members] not in (["string"], ["bytes"]):
        raise OptionError(f"field {field.name}: only a string or bytes can be personal, not {field.type}")
    default = None if field.default is NO_DEFAULT or field.default is None else partial(_avro_default, field)
    return replace(avro_shape(field.type), name=field.name, default=default, personal=personal)


def _avro_default(field: AvroField) -> pa.Array:
    holder = Node("record", "Holder", fields=(field,))
    values, _ = AvroDecoder(holder, lambda _: holder).decode(
        pa.array([_EMPTY_FRAME + default_bytes(field, field.name)])
    )
    return values.flatten()[0]


def arrow_shape(kind: pa.DataType, name: str = "") -> ValueShape:
    """Returns the shape of a schema that says no more than its column's type."""
    inner = [kind.item_field] if pa.types.is_map(kind) else map(kind.field, range(kind.num_fields))
    is_struct = pa.types.is_struct(kind)
    return ValueShape(kind, tuple(arrow_shape(each.type, each.name * is_struct) for each in inner), name)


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
